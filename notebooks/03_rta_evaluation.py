# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 03 · Does RTA pick better views?
#
# [← Lesson 02](02_regressor_training.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 03b →](03b_rta_benchmarks.ipynb)
#
# **What you will find.** On these photos RTA is about ten points behind plain entropy selection. On the clean ones it is no better than choosing
# crops at random.
#
# ![Each method's gain on entropy selection](../outputs/lessons/figures/03_paired_gain.png)
#
# Regression-based Test-Time Adaptation (RTA) ranks an image's views, its random crops, by the loss that lesson 02's regressor
# predicts for them, and averages the best. The paper reports that this beats the usual ranking, by entropy (lesson 01).
#
# We build it, and run it beside **controls**: simpler methods that each remove one possible reason for a gain. All of them get the
# same views of the same images. The model is the paper's, CLIP ViT-B/16. The photos are not, so a result here says whether the
# claim carries over to them. Brackets and bars are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
clean_bank = "sample:clip-flickr"  # 160 Flickr photos with 64 views each, encoded by CLIP
shifted_bank = "sample:clip-flickr-small-object"  # the same, with the object made small
regression_bank = "sample:clip-regression"  # other images, to train the regressor
photo_bank = "sample:clip-photos"  # the photos that the pictures show
photo = "coffee"  # or "cat"
keep = 0.1  # the share of an image's views that is kept
confidence = 0.8  # the regressor's filter
rta_prompts = "ensemble-7"  # the templates of section 4; any others need the model
own_methods = []  # names that you have registered; they join section 3's comparison
seed = 0  # for everything random
images = 300  # the most images that are taken from a bank with many views
most_views = 64  # and the most views of each
plugin = []  # files of your own methods; they join too
out = None  # a folder for figures and tables; None only shows them

# %% tags=["install"]
import importlib.util
import subprocess
import sys

repository = ""  # the project's git address
if not importlib.util.find_spec("tta_lib"):
    assert repository, "Set `repository` to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
from tta_lib.course import Saver

lesson = Saver(out)  # captions each figure, and saves the results if `out` is set

# %%
import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from torch import Tensor

import tta_lib
from tta_lib.course import ViewExplorer, check, check_prediction, show_table
from tta_lib.methods.selection import at_random, keep_lowest
from tta_lib.report import controls, diagrams, pictures

sns.set_theme(style="whitegrid", palette="colorblind")
own_methods = [*own_methods, *(name for file in plugin for name in tta_lib.load_plugin(file))]
clean = tta_lib.load_bank(clean_bank).subset(images, seed, most_views)
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)
regressor = tta_lib.train_regressor(
    tta_lib.load_bank(regression_bank), exclude=[clean, shifted], confidence=confidence, seed=seed
)

# %% [markdown]
# **First, a check on ourselves.** The paper prints no number for our photos. It does for Flowers102, a dataset of flowers that is bundled
# too, and there plain CLIP should match. [Lesson 05b](05b_is_it_our_bug.ipynb) takes such checks further.

# %%
plain = tta_lib.compare(tta_lib.load_bank("sample:clip-stream"), ["zero-shot"])
table = controls.beside_printed([plain])
show_table(table)
lesson.table(table, "03_plain_model", about=plain.bank)

# %% [markdown]
# ## 1. How does RTA classify an image?
#
# It has two stages. Lesson 02 was the upper one, and this lesson is the lower.

# %%
figure = diagrams.rta_diagram()
lesson.figure(figure, "rta_diagram", "A diagram, not a result. The heavy box is what RTA stores.")

# %% [markdown]
# View $x_i$ has the feature $\mathbf f_i$, and class $j$ has the prototype $\mathbf t_j$. RTA first computes each view's logits $s_i$:
#
# $$s_{ij} = \text{scale} \cdot \mathbf f_i \cdot \mathbf t_j \tag{RTA 8}$$
#
# The trees $f$ of lesson 02, with their regions $R_m$ and constants $c_m$, predict the view's loss:
#
# $$f(s_i) = \sum_m c_m\, \mathbb I(s_i \in R_m) \tag{RTA 9}$$
#
# The set $V$ of kept views has the $k$ lowest, and the answer is the mean of their logits:
#
# $$V = \{x_i : f(s_i) \text{ is among the } k \text{ smallest}\} \tag{RTA 10}$$
#
# Any rule that gives each view a cost can take the place of $f$. We call such a rule a **selector**.
#
# ### Exercise 03.1 · Implement
#
# Write Eq. 10 and the answer that follows from it. $k$ is `keep` times the number of views, rounded down, and at
# least 1.


# %%
def pooled_logits(logits: Tensor, costs: Tensor, keep: float) -> Tensor:
    """Logits (views, classes) and predicted losses (views,) -> logits (classes,)."""
    # BEGIN SOLUTION
    k = max(1, int(keep * len(costs)))
    return logits[costs.topk(k, largest=False).indices].mean(dim=0)
    # END SOLUTION


check("view selection", pooled_logits)

# %% [markdown]
# **By hand.** Four invented views, two classes and a scale of 10. The costs keep views 1 and 3, whose logits
# are (6, 8) and (0, 10). Their mean is (3, 9).

# %%
toy_views = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.8, 0.6], [0.0, 1.0]])
toy_costs = torch.tensor([0.9, 0.1, 0.5, 0.2])

toy = tta_lib.make_method("entropy", torch.eye(2), 10, selector=lambda *_: toy_costs, keep=0.5)
assert torch.allclose(toy.step(toy_views), torch.tensor([3.0, 9.0]))

# %% [markdown]
# **On a real image.** The regressor knows only its 1,000 base classes, yet a task may have any classes. So Appendix B uses *two sets
# of logits*: the base classes rank the views, and the task's classes give the answer. To see that, we give RTA a task of just two.

# %%
views, scale = clean.features[0], clean.logit_scale  # one image: (views, dim)
task = clean.text_features[:2]

base_logits = scale * views @ clean.base_text_features.T  # Eq. 8: (views, 1000)
predicted = torch.tensor(regressor.predict(base_logits.numpy()))  # Eq. 9: (views,)
kept = keep_lowest(predicted, keep)  # Eq. 10, as in your exercise: the kept views' numbers
scores = (scale * views[kept] @ task.T).mean(dim=0)
print("RTA keeps the views", kept.tolist())

method = tta_lib.make_method(
    "rta", task, scale, base_text_features=clean.base_text_features, regressor=regressor, keep=keep
)
assert torch.allclose(scores, method.step(views), atol=1e-4)

# %% [markdown]
# ### Exercise 03.2 · Predict, then run
#
# Lesson 02 found that the predicted losses are far too small. Suppose that we mend their range, by multiplying
# each by 100 and adding 2. On what percentage of the images will RTA then keep other views?

# %%
guess = 0  # SOLUTION


def predicted_losses(bank: tta_lib.Bank) -> Tensor:
    """Eqs. 8 and 9 for every view: (images, views)."""
    rows = bank.logit_scale * bank.features.flatten(0, 1) @ bank.base_text_features.T
    return torch.tensor(regressor.predict(rows.numpy())).view(len(bank), bank.views)


before, after = (
    each.argsort(dim=1, stable=True)[:, : len(kept)]
    for each in (predicted_losses(clean), 100 * predicted_losses(clean) + 2)
)
check_prediction(guess, 100 * (before != after).any(dim=1).float().mean(), name="prediction 03.2")

# %% [markdown] tags=["solution"]
# **Answer.** On none. Eq. 10 uses only the order of one image's views, and any increasing function keeps that. So
# a large squared error does not condemn a selector, and a small one does not clear it.

# %% [markdown]
# ## 2. How do we compare two methods?
#
# Most images are right under both methods or wrong under both, and say nothing about which is better. A
# **paired** comparison counts only the $b$ images that a method fixes and the $c$ that it breaks, out of $n$:
#
# $$\text{gain} = \frac{b - c}{n} \tag{1}$$
#
# $$\text{standard error} \approx \frac{\sqrt{b + c}}{n} \tag{2}$$
#
# A 95% interval reaches 1.96 standard errors to either side. We give gains in **points** of percentage.
#
# **By hand.** Fix 12 and break 4 of 200: the gain is 4 points, give or take about $1.96 \cdot 4 / 200 = 3.9$.

# %%
toy_new = [True] * 12 + [False] * 4 + [True] * 184
toy_old = [False] * 12 + [True] * 4 + [True] * 184

gain = tta_lib.evaluate.paired_difference(toy_new, toy_old)
assert abs(gain.value - 4) < 1e-6 and abs((gain.high - gain.low) / 2 - 3.9) < 0.1
print(gain)

# %% [markdown]
# ### Exercise 03.3 · Implement
#
# Write the standard error of Eq. 2, as a share and not in points.


# %%
def paired_error(new: Tensor, old: Tensor) -> float:
    """Whether each method is right on each image, as booleans (images,) -> the standard error."""
    return float((new != old).sum().sqrt() / len(new))  # SOLUTION


check("paired error", paired_error)

# %% [markdown]
# ## 3. Is RTA better than its controls?
#
# | Method | Keeps | The question that it asks |
# |---|---|---|
# | `zero-shot` | the centre view | Do views help at all? |
# | `all-views` | every view | Is averaging enough? |
# | `random` | views at random | Does the ranking matter? |
# | `entropy` | the lowest entropy | Does RTA beat the usual rule? |
# | `max-prob` | the highest top probability | Would plain confidence do? |
# | `max-prob-base` | the same, on the base classes | Does the regressor beat the formula that it imitates? |
# | `ceiling` | the lowest loss on the true label | An oracle, which is told the answer: see lesson 01 |
#
# Our photos have ImageNet's own classes, so here the two `max-prob` rows are the same method. In the table, ECE is the expected
# calibration error of lesson 04.

# %%
methods = {name: name for name in ["zero-shot", "all-views", *own_methods]}
for name in ("random", "entropy", "max-prob", "max-prob-base", "rta", "ceiling"):
    methods[name] = (name, {"keep": keep})

runs = [tta_lib.compare(bank, methods, regressor=regressor) for bank in (clean, shifted)]
results = pd.concat(run.results(baseline="entropy") for run in runs)
show_table(results)
lesson.table(results, "03_rta_and_controls")

# %%
grid = sns.FacetGrid(
    results.replace({"ceiling": "ceiling (oracle)"}), col="dataset", height=3.8, aspect=1.3
)
grid.map(plt.hlines, "method", "gain_low", "gain_high").map(sns.scatterplot, "gain", "method", s=80)
grid.refline(x=0).set_titles("{col_name}").set(xlabel="gain on entropy selection, points")
lesson.figure(
    grid, "03_paired_gain", [clean, shifted], "Bars are 95% intervals of the paired difference."
)

# %%
for run in runs:
    print(f"{run.bank.name} ({run.bank.backbone}, {len(run.bank)} images). RTA's gain in points:")
    for control in ("entropy", "max-prob-base", "random", "zero-shot"):
        print(f"  on {control}: {run.gain('rta', control)}")

# %% [markdown]
# **What we saw.** RTA loses to entropy selection on both banks, by about ten points. (Your figure may be a few points off ours, as
# [the trees depend on the CPU's rounding](../docs/methods.md#rta).) On the clean photos it does no better than
# choosing views at random. Under the shift it may have some skill, but less than the formula that it imitates. A bar that crosses zero
# means that these images cannot tell a method from entropy; it does not mean that the two are equal. That is so for `zero-shot` on
# the clean photos: where the object already fills the frame, 63 more views buy little.
#
# ## 4. Have we given RTA its best chance?
#
# Two choices of ours could hide a gain. We **fuse** the kept views by their mean logits, as Appendix B says. Other methods average the
# probabilities, or let each view vote for one class.
#
# **By hand**, they can disagree. Class 2 is the runner-up in each of three invented views. It gets no vote, and yet has the highest mean logit.

# %%
toy_logits = torch.tensor([[4.0, 0, 3], [4, 0, 3], [0, 4, 3]])
fused = {
    "logits": toy_logits.mean(dim=0),
    "probabilities": toy_logits.softmax(dim=1).mean(dim=0),
    "votes": toy_logits.argmax(dim=1).bincount(minlength=3),
}
for fuse, result in fused.items():
    toy = tta_lib.make_method("all-views", torch.eye(4)[:3], 10, fuse=fuse)
    same_logits = torch.cat(
        [toy_logits / 10, (1 - (toy_logits / 10).square().sum(1, True)).sqrt()], 1
    )
    assert toy.step(same_logits).argmax() == result.argmax()
fused

# %% [markdown]
# The other choice is that we use one prompt, while the paper's row for plain CLIP averages an **ensemble** of them. Each choice may help
# or hurt any selector, so entropy selection always gets the same one.

# %%
tables = []
for bank in (clean, shifted):
    tried = {f"fusing {fuse}": (bank, fuse) for fuse in fused}
    try:
        tried[f"with {rta_prompts}"] = (tta_lib.with_prompts(bank, rta_prompts), "logits")
    except tta_lib.TTAError as error:  # new prompts need the model, unless they are bundled
        print(f"Not run with {rta_prompts}. {error}")
    for reading, (prompted, fuse) in tried.items():
        pair = {name: (name, {"keep": keep, "fuse": fuse}) for name in ("entropy", "rta")}
        table = tta_lib.compare(prompted, pair, regressor=regressor).results(baseline="entropy")
        tables.append(table[table.method == "rta"].assign(method=f"RTA, {reading}"))
readings = pd.concat(tables)
show_table(readings)
lesson.table(readings, "03_other_readings")

# %% [markdown]
# **What we saw.** Some of the other readings narrow the gap to entropy selection, and the ensemble of prompts does so on both banks.
# Under none of them does RTA come out ahead.
#
# ## 5. Which views did each selector keep?
#
# A ✓ marks a view whose top class is the right one. This photo came with no label, so a model chose the right class. One photo is an
# illustration, and not evidence.


# %%
def rankings(bank: tta_lib.Bank) -> dict[str, Tensor]:
    """Each selector's views, best first: (images, views)."""
    log_p = (bank.logit_scale * bank.features @ bank.text_features.T).log_softmax(dim=2)
    costs = {
        "random": torch.stack([at_random(views, None, None) for views in bank.features]),
        "entropy": -(log_p.exp() * log_p).sum(dim=2),
        "rta": predicted_losses(bank),
        "ceiling (oracle)": -log_p[torch.arange(len(bank)), :, bank.labels],
    }
    return {name: cost.argsort(dim=1, stable=True) for name, cost in costs.items()}


photos = tta_lib.load_bank(photo_bank)
example = pictures.photo_bank(photos, f"{photo}-small-object")
best = {name: order[0] for name, order in rankings(example).items()}
figure = pictures.view_rows(
    example, best, "The best views of each selector (synthetic small-object shift)"
)
lesson.figure(figure, "03_kept_views", example)

# %% [markdown]
# Here are one selector's best views, larger. Blue marks those that it keeps, on the photo too. The cost that ranked a view is below it, and the
# selector's answer is in the title. In a running notebook this is an explorer.

# %%
selectors = {
    name: tta_lib.evaluate.method_for(photos, name, regressor=regressor, device="cpu").selector
    for name in ("rta", "max-prob", "max-prob-base", "random")
}
ViewExplorer(photos, selectors, f"{photo}-small-object", keep).show()

# %% [markdown]
# And over many images: how many of the kept views are right on their own?

# %%
tables = []
for bank in (clean, shifted):
    is_right = (bank.features @ bank.text_features.T).argmax(dim=2) == bank.labels[:, None]
    for name, order in rankings(bank).items():
        share = is_right.gather(1, order[:, : int(keep * bank.views) or 1]).float().mean(dim=1)
        tables.append(
            pd.DataFrame(
                {
                    "dataset": bank.name,
                    "selector": name,
                    "kept views that are right, %": 100 * share,
                }
            )
        )

grid = sns.catplot(
    pd.concat(tables),
    x="kept views that are right, %",
    y="selector",
    col="dataset",
    kind="point",
    linestyle="none",
    seed=0,
    height=2.8,
    aspect=1.7,
)
lesson.figure(
    grid.set_titles("{col_name}"),
    "03_kept_views_right",
    [clean, shifted],
    "Bars are 95% intervals over images.",
)

# %% [markdown]
# **What we saw.** The `random` row is what no skill looks like, and a selector's distance from it is its skill. RTA has little or none on
# the clean photos, and under half of entropy's under the shift.
#
# ### Exercise 03.4 · Break it and explain
#
# Write a selector that uses no label and is as bad as you can make it. A selector returns a cost for each view,
# and the lowest are kept. Once it passes, it runs on real images. Then explain: if it does far worse than
# `random`, does it follow that its opposite does far better?


# %%
def worst(views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    """Features (views, dim), logits (views, classes) and boxes (views, 4) -> costs (views,)."""
    return logits.softmax(dim=1).amax(dim=1)  # SOLUTION


if check("worst selector", worst):
    trial = tta_lib.compare(clean, {"random": "random", "worst": ("entropy", {"selector": worst})})
    print(
        f"{clean.name} ({clean.backbone}, {len(clean)} images): yours gains {trial.gain('worst', 'random')} points on random."
    )

# %% [markdown] tags=["solution"]
# **Answer.** It does not. The most doubtful views often show no object at all, so a mean of those alone can fail
# badly. But in a random choice a few such views do little harm, as their logits are nearly flat and the others
# decide. Spotting the worst views is easier than choosing among the good ones.

# %% [markdown]
# ## Summary
#
# - RTA is ordinary view selection with a learned ranking.
# - A gain over zero-shot does not show that the ranking is good. For that it must beat `random`, and to be worth
#   training it must beat `entropy` and `max-prob-base`.
# - The paper's largest gains are on ImageNet-A, a set of photos that models tend to get wrong. We have not tested those.
#   Lesson 03b fills in the paper's own tables, from whichever datasets you give it.
#
# [← Lesson 02](02_regressor_training.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 03b →](03b_rta_benchmarks.ipynb)
