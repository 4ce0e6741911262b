# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 02 · Training RTA's regressor
#
# [← Lesson 01](01_ceiling_tta.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 03 →](03_rta_evaluation.ipynb)
#
# **What you will find.** The regressor is trained to imitate a one-line formula. It ranks an image's crops far worse than that formula
# does, and worse than plain entropy.
#
# ![How well three rankings of an image's crops agree with their true loss](../outputs/lessons/figures/02_rank_agreement.png)
#
# Lesson 01 showed that an image's views, its random crops, would be best ranked by their loss on the true label. A test image has
# no label, so Regression-based Test-Time Adaptation (RTA) trains a **regressor**, a model that predicts a number, to guess that
# loss from a view's logits. It trains it once, on unlabelled images that are not the test images.
#
# We follow the paper's Algorithm 1 and Appendix A step by step: filter, sample, fit. Then we open the regressor and see what it
# learnt. The backbone is the paper's, CLIP ViT-B/16, with fewer training images. Brackets are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
regression_bank = "sample:clip-regression"  # the images to train on, encoded by CLIP
clean_bank = "sample:clip-flickr"  # 160 Flickr photos to test on, with 64 views each
shifted_bank = "sample:clip-flickr-small-object"  # the same, with the object made small
confidence = 0.8  # the filter's threshold
budget = 300  # rows, for showing the sampling; the regressor itself gets up to the paper's 1,000
seed = 0  # for everything random
images = 300  # the most images that are taken from a bank with many views
most_views = 64  # and the most views of each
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
import math

import lightgbm
import pandas as pd
import seaborn as sns
import torch
from scipy.stats import bootstrap
from sklearn.metrics import r2_score
from torch import Tensor

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.data import imagenet_names
from tta_lib.methods import rta

sns.set_theme(style="whitegrid", palette="colorblind")
clean = tta_lib.load_bank(clean_bank).subset(images, seed, most_views)
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)

# %% [markdown]
# ## 1. What is the target, if there are no labels?
#
# The regressor's input is an image's logits on 1,000 fixed **base classes**, which are ImageNet's. With $\mathbf f$ for the image's
# feature and $\mathbf t_j$ for the prototype of base class $j$, as in lesson 00, logit $j$ is
#
# $$s_j = \text{scale} \cdot \mathbf f \cdot \mathbf t_j \tag{RTA 3}$$
#
# There is no true label, so the paper uses a **pseudo-label** $l$: the model's own answer. The target is its loss $\mathcal L$:
#
# $$\mathcal L = -\log \frac{\exp s_l}{\sum_k \exp s_k} \tag{RTA 4}$$
#
# **By hand.** For invented probabilities 0.1, 0.8 and 0.1, the pseudo-label is the second class and the loss
# is $-\ln 0.8 = 0.223$.


# %%
def pseudo_label_loss(logits: Tensor) -> Tensor:
    """Logits (rows, classes) -> (rows,)."""
    return torch.nn.functional.cross_entropy(logits, logits.argmax(dim=1), reduction="none")


assert abs(pseudo_label_loss(torch.tensor([[0.1, 0.8, 0.1]]).log()) - 0.223) < 1e-3

# %% [markdown]
# **What to notice.** The target is just minus the logarithm of the top probability: a one-line function of the input. A perfect
# regressor would rank views by their confidence, which needs no training. Lesson 03 uses that as a control.
#
# ## 2. Which images does it learn from?
#
# Appendix A first removes every test image. We find them by a hash of each file's content. It then keeps only the images on
# which the model is confident. Each image that is left gives one **row** of training data, from its centre view.

# %%
pool = tta_lib.load_bank(regression_bank)
test_images = set(clean.hashes + shifted.hashes)
pool = pool.take([row for row, content in enumerate(pool.hashes) if content not in test_images])

logits = pool.logit_scale * pool.features[:, 0] @ pool.base_text_features.T  # (images, 1000)
top_probability = logits.softmax(dim=1).amax(dim=1)
confident = (top_probability >= confidence).nonzero()[:, 0]

largest = pseudo_label_loss(logits[confident]).max()
assert largest <= -math.log(max(confidence, 1e-3)) + 1e-5
print(f"{len(confident)} of {len(pool)} images pass the filter. No target is above {largest:.3f}.")

# %% [markdown]
# Compare those images with the views that the regressor will have to rank.


# %%
def base_logits(bank: tta_lib.Bank) -> Tensor:
    """Eq. 3 for every view of every image: (images * views, 1000)."""
    return bank.logit_scale * bank.features.flatten(0, 1) @ bank.base_text_features.T


samples = {
    f"views of {bank.name}": base_logits(bank).softmax(dim=1).amax(dim=1)
    for bank in (clean, shifted)
}
samples["regression images, before the filter"] = top_probability
grid = sns.displot(
    {name: each.numpy() for name, each in samples.items()},
    bins=20,
    stat="percent",
    common_norm=False,
    element="step",
    height=3.8,
    aspect=1.7,
)
grid.refline(x=confidence).set(xlabel="top probability on the base classes")
lesson.figure(
    grid,
    "02_filter",
    [pool, clean, shifted],
    "Training sees only what is right of the dashed line.",
)

# %% [markdown]
# **What we saw.** Most test views are less confident than anything that the regressor is trained on.
#
# Next comes **stratified sampling**, which is meant to spread the rows evenly. The range of the top logit is cut into ten equal
# bins, and each bin gives the same number of rows. The paper does not say what happens when a bin has too few. We fill the rest
# of the budget from the rows that are left over.
#
# **By hand.** Five invented rows and two bins, split at 5. A budget of 2 takes one from each, so the rare high
# row is always chosen.


# %%
def stratified(tops: Tensor, size: int, bins: int, generator: torch.Generator) -> Tensor:
    """Each row's top logit (rows,) -> the indices of at most `size` rows."""
    order = torch.randperm(len(tops), generator=generator)
    bin_of = (bins * (tops - tops.min()) / (tops.max() - tops.min())).long().clamp(max=bins - 1)
    chosen = torch.cat([order[bin_of[order] == each][: size // bins] for each in range(bins)])
    left_over = order[~torch.isin(order, chosen)]
    return torch.cat([chosen, left_over[: size - len(chosen)]]).sort().values


assert 4 in stratified(torch.tensor([0.0, 1, 2, 3, 10]), 2, 2, torch.Generator())

tops = logits[confident].amax(dim=1)
sampled = stratified(tops, budget, 10, torch.Generator().manual_seed(seed))
assert torch.equal(sampled, rta.stratified_rows(tops, torch.Generator().manual_seed(seed), budget))

# %%
samples = {
    f"confident: {len(tops)} rows": tops.numpy(),
    f"sampled: {len(sampled)} rows": tops[sampled].numpy(),
}
grid = sns.displot(samples, bins=10, multiple="dodge", shrink=0.8, height=3.8, aspect=1.7)
grid.set(xlabel="top logit", ylabel="images")
lesson.figure(grid, "02_stratified_sampling", pool)

# %% [markdown]
# **What we saw.** A bin with too few rows gives all that it has, and the rest of the budget comes from the others. So the sample
# is flatter than the pool only if the budget is well below the pool's size.
#
# ## 3. How does a tree fit it?
#
# The regressor is made of **decision trees**. A tree asks yes-or-no questions such as "is logit 7 above 20?", which cut the space of
# inputs $s$ into regions $R_m$. It predicts one constant $c_m$ in each. $\mathbb I$ is 1 if its condition holds, and otherwise 0:
#
# $$f(s) = \sum_m c_m\, \mathbb I(s \in R_m) \tag{RTA 5}$$
#
# That constant is the mean target $\mathcal L^w$ of the $|R_m|$ training rows $w$ that fall in the region:
#
# $$c_m = \frac{1}{|R_m|} \sum_{w \in R_m} \mathcal L^w \tag{RTA 6}$$
#
# And the cuts are chosen to make the squared error small:
#
# $$\min \sum_m \sum_{w \in R_m} (\mathcal L^w - c_m)^2 \tag{RTA 7}$$
#
# ### Exercise 02.1 · Implement
#
# Write the error that Eq. 7 minimises, for a tree with one input and one cut. Rows whose input is at most `cut`
# go left, and the others go right. Each side predicts as Eq. 6 says.


# %%
def split_error(inputs: Tensor, targets: Tensor, cut: float) -> float:
    """Inputs (rows,) and targets (rows,) -> the summed squared error of both sides."""
    # BEGIN SOLUTION
    sides = targets[inputs <= cut], targets[inputs > cut]
    return sum(float(((side - side.mean()) ** 2).sum()) for side in sides)
    # END SOLUTION


check("split error", split_error)

# %% [markdown]
# The paper uses the library **LightGBM** (Light Gradient-Boosting Machine; Ke et al., 2017) to search for the cuts.
#
# **By hand.** Invented inputs 1, 2, 8, 9 have targets 0.1, 0.3, 1.0, 2.0. Cutting after the first, second or
# third leaves a squared error of 1.46, 0.52 or 0.447. So the last cut wins, and its two sides predict 0.467 and 2.


# %%
def fit(inputs: Tensor, targets: Tensor, options: dict) -> lightgbm.Booster:
    rows = lightgbm.Dataset(inputs.numpy(), targets.numpy())
    return lightgbm.train({"objective": "l2", "num_threads": 1, "verbosity": -1} | options, rows)


one_cut = {
    "num_iterations": 1,
    "learning_rate": 1,
    "num_leaves": 2,
    "min_data_in_leaf": 1,
    "min_data_in_bin": 1,
}
tree = fit(torch.tensor([[1.0], [2], [8], [9]]), torch.tensor([0.1, 0.3, 1, 2]), one_cut)

toy_predictions = tree.predict([[1], [2], [8], [9], [1000]])
assert abs(toy_predictions - [0.467, 0.467, 0.467, 2, 2]).max() < 1e-3
toy_predictions.round(3)

# %% [markdown]
# The input 1000 gets the same answer as 9: *a tree cannot extrapolate* beyond the targets that it has seen.
#
# **On real data.** The paper **boosts**: it fits 100 small trees, each to the errors that those before it left, and adds a small
# share of each, the learning rate. `tta_lib.train_regressor` and the command `tta train` do the three steps of this lesson.

# %%
boosted = {"num_iterations": 100, "max_depth": 5, "num_leaves": 16, "learning_rate": 0.01}
_, chosen = rta.training_rows(logits, confidence, 1000, seed)  # the filter and the sampling above
trees = fit(logits[chosen], pseudo_label_loss(logits[chosen]), boosted)
print(f"Trained on {len(chosen)} rows.")

regressor = tta_lib.train_regressor(pool, confidence=confidence, seed=seed, device="cpu")
assert abs(trees.predict(logits.numpy()) - regressor.predict(logits.numpy())).max() < 5e-3

# %% [markdown]
# How good are its predictions on the test views? The paper's Figure 8 plots them against the true label loss. We also plot them
# against the regressor's own target.

# %%
tables = []
for bank in (clean, shifted):
    inputs = base_logits(bank)
    log_p = (bank.logit_scale * bank.features @ bank.text_features.T).log_softmax(dim=2)
    columns = {
        "image": torch.arange(len(bank)).repeat_interleave(bank.views),
        "predicted loss": trees.predict(inputs.numpy()),
        "pseudo-label loss": pseudo_label_loss(inputs),
        "label loss": -log_p[torch.arange(len(bank)), :, bank.labels].ravel(),
        "entropy": -(log_p.exp() * log_p).sum(dim=2).ravel(),
    }
    tables.append(pd.DataFrame(columns).assign(dataset=bank.name))
scored = pd.concat(tables, ignore_index=True)

# %%
losses = scored.melt(
    ["dataset", "predicted loss"], ["label loss", "pseudo-label loss"], "against", "loss"
)
grid = sns.relplot(
    losses,
    x="loss",
    y="predicted loss",
    col="dataset",
    row="against",
    s=6,
    alpha=0.3,
    linewidth=0,
    rasterized=True,
    height=3.3,
    aspect=1.4,
    facet_kws={"sharex": "row"},
)
grid.set_titles("{col_name}\nagainst the {row_name}").tight_layout()
lesson.figure(
    grid,
    "rta_figure08",
    [clean, shifted],
    "Each dot is a view. Compare the ranges of the two axes.",
)

# %% [markdown]
# **What we saw.** The true losses run to 10 and more, and the predictions all lie between about 0.05 and 0.12. The paper answers that
# only the ranking matters. Selection ranks the views *of one image*, so we measure Spearman's rank correlation (lesson 01) with
# the true loss inside each image. It is 1 for a perfect ranking, and 0 for a useless one.

# %%
rankings = ["predicted loss", "pseudo-label loss", "entropy"]
each_image = scored.groupby(["dataset", "image"]).apply(
    lambda rows: rows.corr("spearman")["label loss"][rankings]
)
agreement = (
    each_image.fillna(0)
    .melt(var_name="ranked by", value_name="correlation", ignore_index=False)
    .reset_index()
)

grid = sns.catplot(
    agreement,
    x="correlation",
    y="ranked by",
    col="dataset",
    kind="point",
    linestyle="none",
    seed=0,
    height=2.6,
    aspect=1.8,
)
grid.refline(x=0).set_titles("{col_name}").set(xlabel="mean correlation with the true loss")
lesson.figure(grid, "02_rank_agreement", [clean, shifted], "Bars are 95% intervals over images.")

# %% [markdown]
# **What we saw.** The regressor ranks views much less well than the one-line formula that it imitates, or than entropy.
#
# ### Exercise 02.2 · Predict, then run
#
# Add 5 to every logit of every regression image. What changes: the `"target"` of Eq. 4, the regressor's
# `"prediction"`, `"both"` or `"neither"`?

# %%
guess = "prediction"  # SOLUTION

target_moves = (pseudo_label_loss(logits) - pseudo_label_loss(logits + 5)).abs().max() > 1e-3
prediction_moves = (trees.predict(logits.numpy()) != trees.predict(logits.numpy() + 5)).any()
outcomes = ["neither", "target", "prediction", "both"]
check_prediction(
    guess, outcomes[int(target_moves) + 2 * int(prediction_moves)], outcomes, name="prediction 02.2"
)

# %% [markdown] tags=["solution"]
# **Answer.** Only the prediction. A softmax ignores a common offset, but a tree compares one logit with a fixed
# number. So the regressor responds to something that cannot matter to its target, and a shift in the images may
# well move all of the cosines together.

# %% [markdown]
# ## 4. What did the trees learn?
#
# The target depends on the largest logit, *whichever class it belongs to*. A tree can only ask about one particular class at a
# time. These are the classes whose questions lowered the training error most.

# %%
importance = pd.Series(trees.feature_importance("gain"), imagenet_names())
print(f"The trees read {(importance > 0).sum()} of the {len(importance)} logits.")

strongest = (
    (100 * importance.nlargest(10) / importance.sum())
    .rename_axis("class")
    .reset_index(name="share")
)
grid = sns.catplot(strongest, x="share", y="class", kind="bar", errorbar=None, height=3.8, aspect=2)
grid.set(xlabel="share of the fall in training error, %")
lesson.figure(grid, "02_what_the_trees_use", pool, f"Trained on {len(chosen)} rows.")

# %% [markdown]
# Nothing makes those classes special, so the trees may have memorised their training images. To find out, we fit on half of the
# confident rows and predict the other half. Then we do the same with each row's logits *sorted*, so that the first input is always
# the largest.
#
# The score $R^2$ is 1 for a perfect fit, and 0 for always guessing the mean. At the paper's learning rate, 100 trees close at most
# $1 - 0.99^{100} = 63\%$ of the distance to a target, which caps $R^2$ near 0.87.

# %%
train, held_out = confident[
    torch.randperm(len(confident), generator=torch.Generator().manual_seed(seed))
].tensor_split(2)
targets, fits = pseudo_label_loss(logits), []
for name, inputs in {
    "in class order, as in RTA": logits,
    "sorted": logits.sort(descending=True).values,
}.items():
    fitted = fit(inputs[train], targets[train], boosted)
    for part, rows in {"training rows": train, "held-out rows": held_out}.items():
        pair = targets[rows].numpy(), fitted.predict(inputs[rows].numpy())
        interval = bootstrap(
            pair, r2_score, paired=True, n_resamples=200, method="percentile", rng=seed
        ).confidence_interval
        fits.append([pool.name, pool.backbone, len(rows), name, part, r2_score(*pair), *interval])
fits = pd.DataFrame(
    fits,
    columns=[
        "dataset",
        "backbone",
        "images",
        "logits",
        "scored on",
        "r_squared",
        "ci_low",
        "ci_high",
    ],
)
show_table(fits)
lesson.table(fits, "02_held_out_fit")

# %% [markdown]
# **What we saw.** The two inputs hold the same numbers and have the same target. In class order, the fit is fair on the training
# rows and no better than a guess on held-out ones: the trees have memorised images. On sorted logits, much of the fit carries over.
#
# ### Exercise 02.3 · Break it and explain
#
# The tree below is trained on four invented rows of two logits. Give two views, each a pair of logits, such that
# the first is the surer and the tree still predicts a lower loss for the second. Then explain how much training
# data would mend this with 1,000 classes.

# %%
toy_training = torch.tensor([[0.0, 0], [1, 0], [4, 0], [5, 0]])
toy_tree = fit(toy_training, pseudo_label_loss(toy_training), one_cut)

two_views = [[0, 9], [4, 4]]  # SOLUTION

check("fooled tree", two_views, toy_tree)

# %% [markdown] tags=["solution"]
# **Answer.** The tree has only seen confidence in class 0, so it has learnt that a high first logit means a low
# loss. It would have to learn the rule again for each class, from sure and unsure rows of that class. With 1,000
# rows for 1,000 classes, and at least 20 rows in a leaf, it cannot.

# %% [markdown]
# ## Summary
#
# - With the model's own answer as the label, the target is a known function of the input.
# - The filter hides every uncertain image from training, and trees do not extrapolate to them.
# - The rule ignores the order of the classes, so it is hard to learn from logits that are in class order.
#
# None of this settles whether RTA picks useful views. Lesson 03 measures that.
#
# [← Lesson 01](01_ceiling_tta.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 03 →](03_rta_evaluation.ipynb)
