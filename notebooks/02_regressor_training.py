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
# RTA's first stage learns to predict a view's loss from its logits, once, on unlabelled images that are not
# the test images. We follow Algorithm 1 and Appendix A step by step: filter, sample, fit. Then we open the
# model and see what it learnt.
#
# Brackets are 95% intervals. The `sample` profile has the paper's model, CLIP ViT-B/16, and fewer images.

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
confidence = 0.8  # the filter's threshold
budget = 300  # rows, for showing the sampling; the regressor itself gets the paper's 1,000

# %%
import math

import pandas as pd
import torch
from torch import Tensor

from tta_lib.course import check, check_prediction
from tta_lib.data import imagenet_names
from tta_lib.evaluate import base_logits, describe_views, method_for, without_images_of
from tta_lib.evaluate.correlations import explained_variance, within_image_correlation
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods import rta
from tta_lib.methods.selection import pseudo_label_loss
from tta_lib.report import charts

lesson = open_lesson(globals())
settings = lesson.settings

# %% [markdown]
# ## 1. What is the target, if there are no labels?
#
# The input is an image's logits on 1,000 fixed **base classes**, ImageNet's:
#
# $$s_j = \text{scale} \cdot \langle \text{Enc}^I(x), \text{Enc}^T(t_j) \rangle \tag{RTA 3}$$
#
# The target is the loss of a **pseudo-label** $l$, the model's own answer:
#
# $$\mathcal L = -\log \frac{\exp s_l}{\sum_k \exp s_k} \tag{RTA 4}$$

# %%
show_source(pseudo_label_loss)

# %% [markdown]
# **By hand.** For invented probabilities 0.1, 0.8 and 0.1, the pseudo-label is the second class and the loss
# is $-\ln 0.8 = 0.223$.

# %%
toy_loss = pseudo_label_loss(torch.tensor([0.1, 0.8, 0.1]).log())
assert abs(toy_loss - 0.223) < 1e-3
toy_loss

# %% [markdown]
# **What to notice.** The target is exactly $-\log \max_c p_c$: a one-line function of the input. A perfect
# regressor would rank views by their top probability, which needs no training. Lesson 03 uses that as a control.
#
# ## 2. Which images does it learn from?
#
# Appendix A removes every test image (we compare content hashes), and then keeps only confident rows.

# %%
show_source(rta.confident_rows)

# %%
banks = lesson.regressable(lesson.banks("views"))
pool = without_images_of(lesson.bank("regression", like=banks[0]), banks)
logits = base_logits(pool, settings.device).cpu()
confident, sampled = rta.training_rows(logits, settings.confidence, settings.budget, settings.seed)

largest_loss = -math.log(max(settings.confidence, 1 / logits.shape[1]))
assert (pseudo_label_loss(logits[confident]) <= largest_loss + 1e-5).all()
say(
    f"{len(confident)} of {len(pool)} images pass the filter, so every target lies between 0 and {largest_loss:.3f}."
)

# %% [markdown]
# Compare that range with the views that the regressor will have to rank.

# %%
tests = [bank.subset(300, settings.seed) for bank in banks[:2] if bank.backbone == pool.backbone]
regressor = lesson.regressor(like=pool)
described = {}
for bank in tests:
    selectors = {
        "predicted loss": method_for(bank, "rta", regressor=regressor).selector,
        "pseudo-label loss": method_for(bank, "max-prob-base").selector,
    }
    described[bank] = describe_views(bank, selectors, device=settings.device)

samples = {"regression images": logits.softmax(dim=1).amax(dim=1)}
samples |= {
    f"views of {bank.name}": (-table["pseudo-label loss"]).map(math.exp)
    for bank, table in described.items()
}
figure = charts.histograms(
    samples,
    "Training sees only what is right of the dotted line",
    "top probability on the base classes",
    bins=20,
    line=settings.confidence,
    share=True,
)
lesson.figure(figure, "02_filter", [pool, *tests])

# %% [markdown]
# Next, the range of the top logit is cut into ten equal bins, and each gives the same number of rows.

# %%
show_source(rta.logit_bins, rta.stratified_rows)

# %% [markdown]
# **By hand.** Five invented rows and two bins, split at 5. A budget of 2 takes one from each, so the rare high
# row is always chosen.

# %%
toy_tops = torch.tensor([0.0, 1.0, 2.0, 3.0, 10.0])
toy_rows = rta.stratified_rows(
    toy_tops, torch.Generator().manual_seed(settings.seed), budget=2, bins=2
)
assert 4 in toy_rows
rta.logit_bins(toy_tops, bins=2), toy_rows

# %%
top_logits = logits.amax(dim=1)
samples = {
    f"confident: {len(confident)} rows": top_logits[confident],
    f"sampled: {len(sampled)} rows": top_logits[sampled],
}
figure = charts.histograms(
    samples, f"Stratified sampling with a budget of {settings.budget}", "top logit", bins=10
)
lesson.figure(figure, "02_stratified_sampling", pool)

# %% [markdown]
# **What to notice.** A bin with too few rows gives all that it has, and the rest of the budget comes from the
# others. So the sample is flatter than the pool only if the budget is well below the pool's size.
#
# ## 3. How does a tree fit it?
#
# A tree cuts the input space into regions $R_m$ and predicts one constant in each: the mean of the targets
# that fall there. It chooses the cuts to minimise the squared error.
#
# $$f(s) = \sum_m c_m\, \mathbb I(s \in R_m) \tag{RTA 5}$$
#
# $$c_m = \frac{1}{|R_m|} \sum_{w \in R_m} \mathcal L^w \tag{RTA 6}$$
#
# $$\min \sum_m \sum_{w \in R_m} (\mathcal L^w - c_m)^2 \tag{RTA 7}$$

# %% [markdown]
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
# LightGBM searches the cuts for us. It also **boosts**: it fits many small trees, each to the errors that those
# before it left, and adds a small share of each, the learning rate.

# %%
show_source(rta.fit_trees)

# %% [markdown]
# **By hand.** Invented inputs 1, 2, 8, 9 have targets 0.1, 0.3, 1.0, 2.0. Cutting after the first, second or
# third leaves a squared error of 1.46, 0.52 or 0.447. So the last cut wins, and its leaves are 0.467 and 2.

# %%
toy_inputs, toy_targets = (
    torch.tensor([[1.0], [2.0], [8.0], [9.0]]),
    torch.tensor([0.1, 0.3, 1.0, 2.0]),
)
one_tree = {
    "num_iterations": 1,
    "learning_rate": 1,
    "num_leaves": 2,
    "min_data_in_leaf": 1,
    "min_data_in_bin": 1,
}

toy_predictions = rta.fit_trees(toy_inputs, toy_targets, **one_tree).predict(
    [[1], [2], [8], [9], [1000]]
)
assert abs(toy_predictions - [0.467, 0.467, 0.467, 2, 2]).max() < 1e-3
toy_predictions.round(3)

# %% [markdown]
# The input 1000 gets the same answer as 9: **a tree cannot extrapolate**.
#
# **On real data.** `lesson.regressor` ran these three steps above, as `tta train` does. As in the paper's
# Figure 8, here are its predictions against the true label loss; beside that, against its own target.

# %%
say(f"The regressor was trained on {regressor.record.rows} rows of {regressor.record.dataset}.")
clouds = {
    f"{bank.name}\nagainst {'the truth' if loss == 'label loss' else 'its own target'}": table.sample(
        min(3000, len(table)), random_state=settings.seed
    )[[loss, "predicted loss"]]
    for bank, table in described.items()
    for loss in ("label loss", "pseudo-label loss")
}
figure = charts.scatters(
    clouds, "Predicted against true loss: compare the ranges of the axes", columns=2
)
lesson.figure(figure, "rta_figure08", tests, "Each dot is a view; at most 3,000 are drawn.")

# %% [markdown]
# The paper answers that only the ranking matters. Selection ranks the views *of one image*, so we measure
# Spearman's correlation with the true label loss inside each image, and average.

# %%
agreement = pd.DataFrame(
    bank.identity() | {"method": name} | within_image_correlation(table, name, "label loss")
    for bank, table in described.items()
    for name in ("predicted loss", "pseudo-label loss", "entropy")
)
lesson.table(agreement, "02_rank_agreement")
tracking = agreement[agreement.method == "predicted loss"][["correlation", "ci_low", "ci_high"]]
lesson.evidence("rta-tracks-loss", dict(zip(described, tracking.to_numpy().tolist(), strict=True)))

# %% [markdown]
# ### Exercise 02.2 · Predict, then run
#
# Add 5 to every logit of every regression image. What changes: the `"target"` of Eq. 4, the regressor's
# `"prediction"`, `"both"` or `"neither"`?

# %%
guess = "prediction"  # SOLUTION

rows, raised = logits[:200], logits[:200] + 5
target_moves = (pseudo_label_loss(rows) - pseudo_label_loss(raised)).abs().max() > 1e-3
prediction_moves = (regressor.predict(rows.numpy()) != regressor.predict(raised.numpy())).any()
outcomes = ["neither", "target", "prediction", "both"]
check_prediction(guess, outcomes[int(target_moves) + 2 * int(prediction_moves)], outcomes)

# %% [markdown] tags=["solution"]
# **Answer.** Only the prediction. A softmax ignores a common offset, but a tree compares one logit with a fixed
# number. So the regressor responds to something that cannot matter to its target, and a shift in the images may
# well move all of the cosines together.

# %% [markdown]
# ## 4. What did the trees learn?
#
# The target depends on the largest logit, *whichever class it belongs to*. A tree can only ask about one
# particular class at a time: "is the logit of this class above 3?" These are the classes that it asks about.

# %%
split_gains = pd.Series(regressor.trees.feature_importance("gain"), imagenet_names())
strongest = 100 * split_gains.nlargest(10) / split_gains.sum()
figure = charts.bars(
    {"": strongest},
    "The ten logits that the trees rely on most",
    "share of the total gain from splits, %",
)
lesson.figure(figure, "02_what_the_trees_use", pool, f"Trained on {regressor.record.rows} rows.")
say(f"The trees read {(split_gains > 0).sum()} of the {len(split_gains)} logits.")

# %% [markdown]
# A cleaner test: fit on half of the confident rows and predict the other half. Then do the same with each row's
# logits **sorted**, so that the first feature is always the largest. $R^2$ is 1 for a perfect fit and 0 for
# guessing the mean. At the paper's learning rate, 100 rounds close at most $1 - 0.99^{100} = 63\%$ of the
# distance to a target, which caps it near 0.87.

# %%
shuffled = confident[
    torch.randperm(len(confident), generator=torch.Generator().manual_seed(settings.seed))
]
train, held_out = shuffled.tensor_split(2)
inputs = {
    "logits in class order, as in RTA": logits,
    "sorted logits": logits.sort(descending=True).values,
}

fits = []
for name, rows in inputs.items():
    trees = rta.fit_trees(rows[train])
    for part, chosen in {"training rows": train, "held-out rows": held_out}.items():
        score = explained_variance(
            pseudo_label_loss(rows[chosen]), trees.predict(rows[chosen].numpy(), num_threads=1)
        )
        fits.append(pool.take(chosen).identity() | {"input": name, "scored on": part} | score)
lesson.table(pd.DataFrame(fits), "02_held_out_fit")

# %% [markdown]
# **What to notice.** The two inputs hold the same numbers and have the same target. A fit that is good on the
# training rows and poor on held-out ones has memorised images; it has not found the rule.

# %% [markdown]
# ### Exercise 02.3 · Break it and explain
#
# The tree below is trained on four invented rows of two logits. Give two views, each a pair of logits, such that
# the first is the surer and the tree still predicts a lower loss for the second. Then explain how much training
# data would mend this with 1,000 classes.

# %%
toy_training = torch.tensor([[0.0, 0], [1, 0], [4, 0], [5, 0]])
toy_tree = rta.fit_trees(toy_training, **one_tree)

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
# - Logits in class order make a rule that ignores class order hard to learn.
#
# None of this settles whether RTA picks useful views. Lesson 03 measures that.
