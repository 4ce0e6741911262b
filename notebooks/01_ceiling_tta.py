# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 01 · Ceiling TTA: how good could a choice of views be?
#
# [← Lesson 00](00_zero_shot_and_views.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 02 →](02_regressor_training.ipynb)
#
# **What you will find.** Choosing crops with the true label does beat the usual choice, by more than ten points. But a *wrong* label
# wins far more often too when it chooses, so much of that gain is the label leaking into the answer.
#
# ![How often a wrong label wins, when entropy ranks the crops and when that label does](../outputs/lessons/figures/01_wrong_label.png)
#
# Lesson 00 cut each image into **views**, random crops, and found that some view is nearly always right. Most methods of
# test-time adaptation (TTA) keep the views on which the model is surest. The paper on Regression-based Test-Time
# Adaptation (RTA) starts from an observation: choose the views with the *true label* instead, and accuracy leaps. It
# calls this "Ceiling TTA", and concludes that it is worth learning to imitate that choice.
#
# We repeat the experiment, and then ask what it really shows. The model is the paper's, CLIP ViT-B/16. The photos are not,
# and there are few of them, so the 95% intervals are wide.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
clean_bank = "sample:clip-flickr"  # 160 Flickr photos with 64 views each, encoded by CLIP
shifted_bank = "sample:clip-flickr-small-object"  # the same, with the object made small
photo_bank = "sample:clip-photos"  # the photos that the pictures show
keep = 0.1  # the share of an image's views that is kept
view_counts = [8, 16, 32, 64]  # the numbers of views to try
own_methods = []  # names that you have registered; they join section 2's comparison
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
from scipy.stats import spearmanr
from sklearn.manifold import TSNE
from torch import Tensor

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.report import pictures

sns.set_theme(style="whitegrid", palette="colorblind")
own_methods = [*own_methods, *(name for file in plugin for name in tta_lib.load_plugin(file))]
clean = tta_lib.load_bank(clean_bank).subset(images, seed, most_views)
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)

# %% [markdown]
# ## 1. Which views deserve trust?
#
# Write $p(c \mid x_i)$ for the probability that the model gives class $c$ on view $x_i$. Without a label, the usual guess is to
# trust the views with low **entropy**, where the probability gathers on few classes. The paper writes SE for "Shannon entropy":
#
# $$H_\text{SE}(x_i) = -\sum_c p(c \mid x_i) \log p(c \mid x_i) \tag{RTA 1}$$
#
# With the true label $y$, we could use the **label loss**, or label cross-entropy (LCE). It is low only if the probability
# gathers on the right class:
#
# $$H_\text{LCE}(y, x_i) = -\log p(y \mid x_i) \tag{RTA 2}$$
#
# **By hand**, with three invented views of an image whose label is class 0. The undecided view has entropy
# and loss $\ln 2 = 0.693$. The last view is sure and wrong: its entropy is the lowest, and its loss,
# $-\ln 0.05 = 2.996$, is the highest.

# %%
p = torch.tensor([[0.5, 0.5], [0.8, 0.2], [0.05, 0.95]])  # (views, classes)
entropy = -(p * p.log()).sum(dim=1)
loss = -p[:, 0].log()

assert entropy.argmin() == 2 and loss.argmin() == 1
pd.DataFrame({"entropy": entropy, "label loss": loss}).round(3)

# %% [markdown]
# ### Exercise 01.1 · Implement
#
# Write Eq. 1 for logits, with natural logarithms. The line above will not do: yours has to survive a view that is
# completely sure.


# %%
def view_entropy(logits: Tensor) -> Tensor:
    """Logits (views, classes) -> (views,)."""
    return torch.special.entr(logits.softmax(dim=1)).sum(dim=1)  # SOLUTION


check("entropy", view_entropy)

# %% [markdown]
# **On a real image.** Either ranking gives a method: keep the lowest tenth of the views, and average their logits. We call
# the first **entropy selection** and the second the **ceiling**. The ceiling is an **oracle**: it is told the label, so it can be
# studied but never used.

# %%
views, label = clean.features[0], int(clean.labels[0])  # one image: (views, dim)
logits = clean.logit_scale * views @ clean.text_features.T  # (views, classes)
p = logits.double().softmax(dim=1)  # in float64, so that none rounds to 0
entropy, loss = -(p * p.log()).sum(dim=1), -p[:, label].log()

k = max(1, int(keep * len(views)))
by_entropy = logits[entropy.argsort()[:k]].mean(dim=0)
by_label = logits[loss.argsort()[:k]].mean(dim=0)

selection = tta_lib.make_method("entropy", clean.text_features, clean.logit_scale, keep=keep)
ceiling = tta_lib.make_method("ceiling", clean.text_features, clean.logit_scale, keep=keep)
assert torch.allclose(by_entropy, selection.step(views), atol=1e-4)
assert torch.allclose(by_label, ceiling.step(views, label=label), atol=1e-4)

# %% [markdown]
# We will want these numbers for every view of every image, so we put them in a function.


# %%
def score_views(bank: tta_lib.Bank) -> tuple[Tensor, Tensor, Tensor]:
    """Logits (images, views, classes), and the entropy and label loss (images, views)."""
    logits = bank.logit_scale * bank.features @ bank.text_features.T
    p = logits.double().softmax(dim=2)
    return logits, -(p * p.log()).sum(dim=2), -p[torch.arange(len(bank)), :, bank.labels].log()


# %% [markdown]
# Which views does each ranking choose? The paper shows that in its Figure 7. A ✓ marks a view whose top class is the right
# one. These photos came with no label, so a model chose the right class.

# %%
example = pictures.photo_bank(tta_lib.load_bank(photo_bank), "cat")
_, entropy, loss = score_views(example)
ranked = {"lowest entropy": entropy[0].argsort(), "lowest label loss\n(oracle)": loss[0].argsort()}
figure = pictures.view_rows(example, ranked, "Two rankings of the same views")
lesson.figure(figure, "rta_figure07", example)

# %% [markdown]
# **What we saw.** The views on which CLIP is surest all name another kind of cat, so entropy selection misses the label. The oracle keeps the
# views on which "tabby cat" happens to do best. They do not look clearer: only the label sets them apart.
#
# ## 2. How high is the ceiling?
#
# The first $n$ views of a bank are exactly a bank of $n$ views, so one encoding serves every count. `tta_lib.compare` takes
# each method as a name, or as a name with its options.

# %%
methods = {
    "zero-shot": "zero-shot",
    "entropy": ("entropy", {"keep": keep}),
    "ceiling": ("ceiling", {"keep": keep}),
}
methods |= {name: name for name in own_methods}

tables = []
for bank in (clean, shifted):
    for n in sorted({min(count, bank.views) for count in view_counts}):
        run = tta_lib.compare(bank.take(views=n), methods)
        tables.append(run.results().assign(views=n))
    print(
        f"{bank.name}, {n} views: the oracle gains {run.gain('ceiling', 'entropy')} points on entropy."
    )
by_count = pd.concat(tables)
lesson.table(by_count, "01_entropy_against_label_loss")

# %%
grid = sns.FacetGrid(
    by_count.replace({"ceiling": "ceiling (oracle)"}),
    col="dataset",
    hue="method",
    height=4,
    aspect=1.1,
)
grid.map(plt.fill_between, "views", "ci_low", "ci_high", alpha=0.15)
grid.map(sns.lineplot, "views", "accuracy", marker="o")
grid.add_legend().set_titles("{col_name}").set(xticks=by_count.views.unique(), ylabel="accuracy, %")
lesson.figure(grid, "01_entropy_against_label_loss", [clean, shifted], "Bands are 95% intervals.")

# %% [markdown]
# **What we saw.** The paper's observation holds: the oracle is far above entropy selection. Every new view is another
# chance for the oracle to find one that favours the right class. It is also another chance for entropy to find a view that
# is sure and wrong, so entropy selection gains less from more views.
#
# ### Exercise 01.2 · Predict, then run
#
# Let both methods keep *every* view. By how many points does the oracle beat entropy now?

# %%
guess = 0  # SOLUTION

keeping_all = {name: (name, {"keep": 1.0}) for name in ("entropy", "ceiling")}
check_prediction(
    guess,
    tta_lib.compare(clean, keeping_all).gain("ceiling", "entropy").value,
    name="prediction 01.2",
)

# %% [markdown] tags=["solution"]
# **Answer.** By none. The label enters only through the choice of views, and there is no choice left. So the
# ceiling is not one number: it depends on how small a share of the views the label may pick.

# %% [markdown]
# ## 3. Do the logits reveal the loss?
#
# RTA wants to predict a view's label loss from its logits alone. Its first evidence is its Figure 2, a map made by **t-SNE**
# (t-distributed stochastic neighbour embedding). That draws each view as a point, and places views with similar logits close
# together. The paper colours the points by their loss. We do so for a dozen images.

# %%
few = [bank.subset(12, seed) for bank in (clean, shifted)]
tables = []
for bank in few:
    logits, _, loss = score_views(bank)
    tsne = TSNE(perplexity=min(30, loss.numel() / 4), random_state=seed)
    x, y = tsne.fit_transform(logits.flatten(0, 1).numpy()).T
    image = torch.arange(len(bank)).repeat_interleave(bank.views)
    tables.append(
        pd.DataFrame(
            {
                "t-SNE 1": x,
                "t-SNE 2": y,
                "label loss": loss.ravel(),
                "image": image,
                "dataset": bank.name,
            }
        )
    )
points = pd.concat(tables)

grid = sns.relplot(
    points,
    x="t-SNE 1",
    y="t-SNE 2",
    hue="label loss",
    col="dataset",
    palette="viridis",
    linewidth=0,
    height=4.2,
)
lesson.figure(grid.set_titles("{col_name}"), "rta_figure02", few, "Each dot is a view.")

# %% [markdown]
# Views with a similar loss do lie together. But here is the same map, with one marker for each *image*.

# %%
grid = sns.relplot(
    points,
    x="t-SNE 1",
    y="t-SNE 2",
    hue="image",
    style="image",
    col="dataset",
    palette="Paired",
    linewidth=0,
    legend=False,
    height=4.2,
)
lesson.figure(grid.set_titles("{col_name}"), "01_tsne_by_image", few, "One marker for each image.")

# %% [markdown]
# **What we saw.** Each outer patch is a single image. Its views resemble each other and share a label, so patches arise from that alone.
# They do not show that the loss can be predicted for a *new* image. The middle is better evidence: there, views with a high loss gather
# from many images.
#
# The paper's second piece of evidence, its Figure 3, is **Spearman's correlation** $\rho$ between a single logit and the loss.
# Rank the $N$ views by each of the two, and let $d_i$ be the difference between the two ranks of view $i$. Then
#
# $$\rho = 1 - \frac{6 \sum_i d_i^2}{N (N^2 - 1)} \tag{RTA, Appendix F.3}$$
#
# It is 1 if the two rankings agree, and near 0 if they are unrelated.
#
# **By hand**, the ranks 1, 2, 3, 4 and 1, 3, 2, 4 give
# $1 - 6 \cdot 2 / 60 = 0.8$.


# %%
def spearman(columns: Tensor, target: Tensor) -> Tensor:
    """Columns (N, count) and a target (N,), with no ties -> each column's rho (count,)."""
    d = columns.argsort(dim=0).argsort(dim=0) - target.argsort().argsort()[:, None]
    return 1 - 6 * (d**2).sum(dim=0) / (len(d) * (len(d) ** 2 - 1))


rho = spearman(torch.tensor([[1], [2], [3], [4]]), torch.tensor([1, 3, 2, 4]))
assert abs(rho - 0.8) < 1e-6 and abs(rho - spearmanr([1, 2, 3, 4], [1, 3, 2, 4]).statistic) < 1e-6

# %% [markdown]
# The paper shows the ten strongest of 1,000 correlations, and the strongest of many can be luck. So we choose the ten on half of
# the images, and measure them again on the other half. We add a **control**, a simpler rival that the evidence has to beat:
# entropy, which needs no training. Resampling the images 100 times gives the intervals.

# %%
torch.manual_seed(seed)
rows = []
for bank in (clean, shifted):
    logits, entropy, loss = score_views(bank)
    first, second = torch.randperm(len(bank)).tensor_split(2)
    best = (
        spearman(logits[first].flatten(0, 1), loss[first].ravel())
        .abs()
        .argsort(descending=True)[:10]
    )
    columns = torch.cat([logits[..., best], entropy[..., None]], dim=2)
    names = [bank.class_names[index] for index in best] + ["entropy (control)"]
    for half, chosen in {"that chose them": first, "held out": second}.items():
        for drawn in chosen[torch.randint(len(chosen), (100, len(chosen)))]:
            found = spearman(columns[drawn].flatten(0, 1), loss[drawn].ravel()).tolist()
            rows += [(bank.name, half, *pair) for pair in zip(names, found, strict=True)]
correlations = pd.DataFrame(
    rows, columns=["dataset", "images", "logit", "correlation with the loss"]
)

# %%
grid = sns.catplot(
    correlations,
    x="correlation with the loss",
    y="logit",
    hue="images",
    col="dataset",
    kind="point",
    errorbar=("pi", 95),
    markers=["D", "o"],
    linestyle="none",
    dodge=0.3,
    sharey=False,
    height=4.5,
    aspect=1.15,
)
grid.refline(x=0).set_titles("{col_name}")
lesson.figure(grid, "rta_figure03", [clean, shifted], "Bars are 95% intervals over images.")

# %% [markdown]
# **What we saw.** The correlations are real: most are only a little weaker on the images that played no part in choosing them.
# But none comes near plain entropy. The paper's Appendix D asks the same question in a third way, which lesson 03b repeats.
#
# ## 4. Does the ceiling find good views, or leak the label?
#
# If the oracle merely found clear views, then ranking by a *wrong* label could not make that label win. We try two wrong
# labels: the centre view's best wrong class, which we call its rival, and a random wrong class.

# %%
torch.manual_seed(seed)
rows = []
for bank in (clean, shifted):
    logits, entropy, _ = score_views(bank)
    each, count = torch.arange(len(bank)), len(bank.class_names)
    rival = logits[:, 0].scatter(1, bank.labels[:, None], -torch.inf).argmax(dim=1)
    at_random = (bank.labels + torch.randint(1, count, bank.labels.shape)) % count
    for kind, wrong in {"the rival": rival, "a random class": at_random}.items():
        its_loss = -logits.log_softmax(dim=2)[each, :, wrong]
        for ranking, costs in {"entropy": entropy, "the wrong label (oracle)": its_loss}.items():
            kept = costs.argsort(dim=1)[:, : max(1, int(keep * bank.views))]
            won = logits[each[:, None], kept].mean(dim=1).argmax(dim=1) == wrong
            rows.append(
                [
                    bank.name,
                    bank.backbone,
                    len(bank),
                    kind,
                    ranking,
                    *tta_lib.evaluate.accuracy_interval(won),
                ]
            )
wins = pd.DataFrame(
    rows,
    columns=[
        "dataset",
        "backbone",
        "images",
        "wrong label",
        "ranked by",
        "percent",
        "ci_low",
        "ci_high",
    ],
)
show_table(wins)
lesson.table(wins, "01_wrong_label")

# %%
grid = sns.FacetGrid(
    wins.assign(case=wins["wrong label"] + ", ranked by " + wins["ranked by"]),
    col="dataset",
    height=2.8,
    aspect=2,
)
grid.map(plt.hlines, "case", "ci_low", "ci_high").map(sns.scatterplot, "percent", "case", s=80)
grid.set_titles("{col_name}").set(xlabel="the wrong label wins, %", ylabel="")
lesson.figure(grid, "01_wrong_label", [clean, shifted], "Bars are 95% intervals.")

# %% [markdown]
# **What we saw.** The rival wins far more often when it ranks the views itself. That gain cannot come from better views, as the
# rival is wrong. It comes from the label flowing through the selection into the answer, and the true label enjoys the same
# advantage.
#
# ### Exercise 01.3 · Break it and explain
#
# "The oracle can only succeed if some view is right." Refute that. Give logits for 4 views and 3 classes, where
# the label is class 0 and half of the views are kept. Class 0 must lose in every view, and under entropy
# selection, and yet win under the ceiling. Then explain what the oracle has found.

# %%
all_wrong = [[1, 1.2, -5], [1, -5, 1.2], [0, 9, 0], [0, 9, 0]]  # SOLUTION

check("oracle from nothing", all_wrong)

# %% [markdown] tags=["solution"]
# **Answer.** Two views that lose narrowly to *different* rivals. In their mean each rival is dragged down by the
# other view, and class 0 is not. Nothing marks these views as good except the label, so the oracle has assembled
# the answer that it was given.

# %% [markdown]
# ## Summary
#
# - The ceiling uses the label, so a method without labels cannot be expected to come near it.
# - Two views can have the same logits and different label losses, if their labels differ. So a function of the logits can at
#   best predict the *average* loss. If the model's probabilities $p_c$ are honest, that average is
#   $\sum_c p_c \cdot (-\log p_c)$, which is the entropy.
# - A learned ranking can therefore beat entropy only where the model's probabilities are wrong in a way that can be learnt.
#   Lesson 02 looks at what RTA does learn.
#
# [← Lesson 00](00_zero_shot_and_views.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 02 →](02_regressor_training.ipynb)
