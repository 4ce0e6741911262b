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
# RTA's second stage ranks an image's views by the regressor's predicted loss and averages the best. The paper
# reports that this beats ranking by entropy. We run it beside **controls**, simpler methods that each remove
# one possible reason for a gain, on the same views of the same images.
#
# Brackets and bars are 95% intervals; the `sample` profile has few images, so they are wide. Its model is the
# paper's, CLIP ViT-B/16, and its photos are not: a result on them says whether a claim carries over.

# %% tags=["parameters"]
profile = "sample"  # sample, laptop or paper. A parameter left as None takes its value from it.
data = None  # the folder of datasets, for laptop and paper
backbone = None
engine = None
device = "auto"
out = None  # a folder for figures and tables; None only shows them
progress = None
seed = None
images = None
other_images = None
stream_images = None
encode_minutes = None
regression_set = None
views = None
plugin = None  # a file of your own methods; they join every comparison
keep = 0.1  # the share of an image's views that is kept
confidence = 0.8  # the regressor's filter
rta_prompts = "ensemble-7"  # for the ensemble of section 3
photo = "coffee"  # or "cat"

# %%
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from tta_lib.course import ViewExplorer, check, check_prediction
from tta_lib.encode import Bank
from tta_lib.evaluate import describe_views, mean_by_image, method_for, paired_difference
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods import ViewSelection
from tta_lib.methods.rta import RegressedLoss
from tta_lib.methods.selection import fuse_views, keep_lowest
from tta_lib.report import charts, diagrams, pictures, tables

lesson = open_lesson(globals())
settings = lesson.settings
banks = lesson.regressable(lesson.banks("views"))

# %% [markdown]
# ## 1. How does RTA classify an image?
#
# It computes each view's logits, predicts its loss, and keeps the $k$ lowest:
#
# $$s_{ij} = \text{scale} \cdot \langle \text{Enc}^I(x_i), \text{Enc}^T(t_j) \rangle \tag{RTA 8}$$
#
# $$f(s_i) = \sum_m c_m\, \mathbb I(s_i \in R_m) \tag{RTA 9}$$
#
# $$V_\text{conf} = \{x_i : f(s_i) \text{ is among the } k \text{ smallest}\} \tag{RTA 10}$$
#
# The answer is the mean of the kept views' logits. Entropy selection is the same code with another `selector`.

# %%
lesson.figure(
    diagrams.rta_diagram(),
    "rta_diagram",
    "A diagram, not a result. The heavy box is what RTA stores.",
)

# %% [markdown]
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

# %% tags=["solution"]
show_source(ViewSelection.select, ViewSelection.score)

# %% [markdown]
# **By hand.** Four invented views, two classes and a scale of 10. The costs keep views 1 and 3, whose logits
# are (6, 8) and (0, 10). Their mean is (3, 9).

# %%
toy_views = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.8, 0.6], [0.0, 1.0]])
toy_method = ViewSelection(
    torch.eye(2), 10.0, selector=lambda *_: torch.tensor([0.9, 0.1, 0.5, 0.2]), keep=0.5
)

assert torch.allclose(toy_method.step(toy_views), torch.tensor([3.0, 9.0]))

# %% [markdown]
# The regressor knows only its 1,000 base classes, yet a task may have any classes. So Appendix B uses **two
# sets of logits**: the base classes rank the views, and the task's classes give the answer.

# %%
show_source(RegressedLoss)

# %% [markdown]
# To check that, give RTA a task of just two classes. It must keep the very same views.

# %%
full_task = banks[0]
two_classes = replace(
    full_task, text_features=full_task.text_features[:2], class_names=full_task.class_names[:2]
)
image = full_task.features[0]

kept = []
for task in (full_task, two_classes):
    method = method_for(
        task, "rta", regressor=lesson.regressor(like=task), keep=settings.keep, device="cpu"
    )
    kept.append(method.select(image, method.logits(image), None).tolist())
    print(f"{len(method.step(image))} classes: keeps views {kept[-1]}")
assert kept[0] == kept[1]

# %% [markdown]
# ### Exercise 03.2 · Predict, then run
#
# Lesson 02 found that the predicted losses are far too small. Suppose that we mend their range, by multiplying
# each by 100 and adding 2. On what percentage of the images will RTA then keep other views?

# %%
guess = 0  # SOLUTION

regressed = method_for(full_task, "rta", regressor=lesson.regressor(like=full_task), device="cpu")
changed = []
for one_image in full_task.subset(50, settings.seed).features:
    losses = regressed.costs(one_image, regressed.logits(one_image), None).double()
    changed.append(not torch.equal(keep_lowest(losses), keep_lowest(100 * losses + 2)))
check_prediction(guess, 100 * sum(changed) / len(changed))

# %% [markdown] tags=["solution"]
# **Answer.** On none. Eq. 10 uses only the order of one image's views, and any increasing function keeps that. So
# a large squared error does not condemn a selector, and a small one does not clear it.

# %% [markdown]
# ## 2. How do we compare two methods?
#
# Most images are right under both methods or wrong under both, and say nothing about which is better. A
# **paired** comparison counts only the $b$ images that a method fixes and the $c$ that it breaks, out of $n$:
#
# $$\text{gain} = \frac{b - c}{n}, \qquad \text{standard error} \approx \frac{\sqrt{b + c}}{n} \tag{1}$$
#
# **By hand.** Fix 12 and break 4 of 200: the gain is 4 points, give or take about $1.96 \cdot 4 / 200 = 3.9$.

# %%
toy_new = [True] * 12 + [False] * 4 + [True] * 184
toy_old = [False] * 12 + [True] * 4 + [True] * 184
print(paired_difference(toy_new, toy_old))

# %% [markdown]
# ### Exercise 03.3 · Implement
#
# Write the standard error of Eq. 1, as a share and not in points.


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
# | `ceiling` | the lowest label loss | An oracle: see lesson 01 |
#
# On ImageNet's own classes with the basic prompt, the two `max-prob` rows are the same method.

# %%
selecting = ["random", "entropy", "max-prob", "max-prob-base", "rta", "ceiling"]
methods = {"zero-shot": "zero-shot", "all-views": "all-views"} | {
    name: (name, {"keep": settings.keep}) for name in selecting
}
runs = [lesson.compare(bank, methods, regressor=lesson.regressor(like=bank)) for bank in banks]

results = pd.concat(run.results(baseline="entropy") for run in runs)
lesson.table(results, "03_rta_and_controls")

# %%
lesson.figure(
    charts.intervals(results, "accuracy", "RTA beside its controls", "accuracy, %"),
    "03_accuracy",
    banks,
    "Bars are 95% intervals.",
)
figure = charts.intervals(
    results, "gain", "The same, paired with entropy selection", "gain on entropy selection, points"
)
lesson.figure(figure, "03_paired_gain", banks, "Bars are 95% intervals of the paired difference.")

# %%
for run in runs:
    findings = [
        tables.verdict("RTA", control, run.gain("rta", control))
        for control in ("entropy", "max-prob-base", "random")
    ]
    say(
        f"**{run.bank.name}** ({run.bank.backbone}, {len(run.bank)} images): {'; '.join(findings)}."
    )

# %% [markdown]
# **What to notice.** In the second figure, a bar that crosses zero means that these images cannot tell the
# method from entropy; it does not mean that the two are equal. And look at `zero-shot`: where the object already
# fills the frame, all those extra views may buy nothing.
#
# ### Have we given RTA its best chance?
#
# Two choices of ours could hide a gain. We **fuse** the kept views by their mean logits, as Appendix B says; other
# methods average probabilities, or let the views vote. And we use one prompt, while the paper's CLIP row averages
# an **ensemble** of them. Each choice helps or hurts any selector, so entropy gets the same one.

# %%
show_source(fuse_views)

# %%
readings = []
for bank in banks:
    settings_tried = {
        f"mean {fuse}" if fuse != "votes" else fuse: (bank, fuse)
        for fuse in ("logits", "probabilities", "votes")
    }
    ensemble = lesson.reprompted(bank, settings.rta_prompts)
    if isinstance(ensemble, str):
        say(f"**Not run** with {settings.rta_prompts} on {bank.name}: {ensemble}.")
    else:
        settings_tried[f"mean logits, {ensemble.prompts}"] = (ensemble, "logits")
    for reading, (task, fuse) in settings_tried.items():
        pair = {name: (name, {"keep": settings.keep, "fuse": fuse}) for name in ("entropy", "rta")}
        run = lesson.compare(task, pair, join=False, regressor=lesson.regressor(like=bank))
        readings.append(
            run.results(baseline="entropy")
            .query("method == 'rta'")
            .assign(method=f"RTA, {reading}")
        )

readings = pd.concat(readings)
lesson.table(readings, "03_other_readings")
say(
    f"RTA beats entropy beyond its interval in {(readings.gain_low > 0).sum()} of these {len(readings)} rows, and loses to it in {(readings.gain_high < 0).sum()}."
)

# %% [markdown]
# ## 4. Which views did each selector keep?
#
# The ✓ compares with a model-labelled ImageNet class. One photo is an illustration, not evidence.


# %%
def described(bank: Bank) -> pd.DataFrame:
    names = ("rta", "random")
    selectors = {
        n: method_for(bank, n, regressor=lesson.regressor(like=bank)).selector for n in names
    }
    return describe_views(bank, selectors, settings.keep, settings.device)


rankings = {
    "random": "random",
    "entropy": "entropy",
    "rta": "rta",
    "label loss": "ceiling (oracle)",
}
example = pictures.photo_bank(lesson.bank("photos"), f"{settings.photo}-small-object")
example_views = described(example)
chosen = {
    title: example_views[example_views[f"kept by {cost}"]].sort_values(cost, kind="stable").view
    for cost, title in rankings.items()
}
figure = pictures.view_rows(
    example, chosen, "The best views of each selector (synthetic small-object shift)"
)
lesson.figure(figure, "03_kept_views", example)

# %% [markdown]
# **Play.** Page through all of a photo's views, from the best to the worst of each selector. Where does each one
# rank the views that show nothing?

# %%
photos = lesson.bank("photos")
rankers = {
    name: method_for(photos, name, regressor=lesson.regressor(like=photos), device="cpu").selector
    for name in ("rta", "max-prob", "max-prob-base", "random")
}
ViewExplorer(photos, rankers, f"{settings.photo}-small-object").show()

# %% [markdown]
# And over many images: how many of the kept views are right on their own?

# %%
studied = [bank.subset(300, settings.seed) for bank in banks[:2]]
quality = pd.DataFrame(
    bank.identity()
    | {"method": title}
    | mean_by_image(table[table[f"kept by {cost}"]], "correct")
    | {"mean crop area": table[table[f"kept by {cost}"]].area.mean()}
    for bank, table in zip(studied, map(described, studied), strict=True)
    for cost, title in rankings.items()
)
lesson.table(
    quality,
    "03_kept_views",
    tables.for_reading(quality).rename(columns={"%": "kept views right, %"}),
)

# %% [markdown]
# **What to notice.** The `random` row is what no skill looks like. A selector's distance from it is its skill,
# and the crop areas show whether it zooms in or out to get there.

# %% [markdown]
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
    sabotage = {"random": "random", "worst": ("entropy", {"selector": worst})}
    trial = lesson.compare(studied[0], sabotage, join=False)
    say(
        f"{trial.bank.name} ({trial.bank.backbone}, {len(trial.bank)} images): "
        f"{tables.verdict('yours', 'random', trial.gain('worst', 'random'))}."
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
# - The paper's largest gains are on ImageNet-A. To test them, put it in `data` and run the `paper` profile.
# - Lesson 03b fills in the paper's own tables.
