# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 06 · Beyond the papers
#
# Lessons 02 and 04 found reasons why RTA and SURE might not deliver. Here each reason gets a repair, under a name of its
# own: `sure-plus`, `rta-plus` and `adaptive`. They are **ours, not the papers'**.
#
# The rules: no label at test time, no look ahead in the stream, and one setting for every dataset. The settings were chosen
# on validation features and on views of the regression images, never on the test sets below. Brackets are 95% intervals.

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
orders = None

# %%
from dataclasses import replace

import pandas as pd
import torch
from sklearn.decomposition import PCA
from torch import Tensor

from tta_lib.course import check, check_prediction
from tta_lib.encode import Bank
from tta_lib.evaluate import method_for
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods import adaptive, rta_plus, sure_plus
from tta_lib.report import charts, tables

lesson = open_lesson(globals())
settings = lesson.settings
streams = lesson.banks("stream") + lesson.banks("features")
banks = lesson.banks("views")

# %% [markdown]
# ## 1. Why can SURE's prototypes not move?
#
# Project a stream's images and its text prototypes onto their two main directions.

# %%
pictured = streams[0].subset(600, settings.seed)
vectors = torch.cat([pictured.features[:, 0], pictured.text_features])
points = pd.DataFrame(
    PCA(2, random_state=0).fit_transform(vectors), columns=["component 1", "component 2"]
)
points["kind"] = ["images"] * len(pictured) + ["text prototypes"] * len(pictured.class_names)
lesson.figure(
    charts.scatters({"": points}, "Do images and texts share a space?", group="kind", legend=True),
    "06_modality_gap",
    pictured,
)

# %% [markdown]
# **What to notice.** Where the two form separate clouds, a prototype that moves towards *one* image moves towards *all* of
# them, and soon wins everything. SURE avoids that by hardly moving, and so can learn little.
#
# ## 2. sure-plus: leave the text alone, and build image prototypes beside it
#
# **Centre and whiten.** Subtract the mean image $\mathbf m$, which removes what all images share. Then undo the covariance
# $\Sigma$ within classes, so that directions such as background count for less:
#
# $$\mathbf u = \operatorname{Norm}\left((\Sigma + \lambda I)^{-1/2} (\mathbf f - \mathbf m)\right) \tag{1}$$
#
# **Label softly.** Every remembered image counts a little for every class. One partial step tilts the labels towards classes
# that have few images, so that a class which the text rarely picks still gets a prototype:
#
# $$q_{ic} \propto \frac{p_{ic}}{\left(\sum_j p_{jc}\right)^{\beta}}, \qquad p_i = \operatorname{softmax}(\tau \mathbf s_i) \tag{2}$$
#
# **Relabel without self-votes.** A prototype is the normalised sum of its images. Each image is scored against the prototypes
# of the *others*, and Eq. 2 is repeated:
#
# $$\mathbf s_i = \mathbf z_i + w\, \cos\Big(\mathbf u_i, \sum_{j \ne i} q_{jc} \mathbf u_j\Big) \tag{3}$$
#
# **Predict.** A new image's text logits $\mathbf z$ get the same evidence. That would inflate its confidence, so the
# sum is scaled back to a little under the spread of $\mathbf z$, much as SaLS does for TPT:
#
# $$\mathbf s = \mathbf z + w \cos\Big(\mathbf u, \sum_j q_{jc} \mathbf u_j\Big), \qquad \hat p = \operatorname{softmax}\Big(t\, \frac{\operatorname{std} \mathbf z}{\operatorname{std} \mathbf s}\, \mathbf s\Big) \tag{4}$$
#
# Class means with a shared covariance come from Gaussian discriminant analysis, which DOTA and ADAPT (2025) brought to TTA.

# %% [markdown]
# ### Exercise 06.1 · Implement
#
# Write Eq. 2. Each image's labels sum to one.


# %%
def tilted_labels(logits: Tensor, tau: float, beta: float) -> Tensor:
    """Logits s (images, classes) -> soft labels q (images, classes)."""
    # BEGIN SOLUTION
    p = torch.softmax(tau * logits, dim=1)
    q = p / p.sum(dim=0) ** beta
    return q / q.sum(dim=1, keepdim=True)
    # END SOLUTION


check("soft labels", tilted_labels)

# %% tags=["solution"]
show_source(sure_plus.soft_labels)

# %% [markdown]
# Eq. 3 leaves each image out without building a prototype for each:

# %%
show_source(sure_plus.held_out_affinities)

# %% [markdown]
# **By hand.** Three invented points. The first two share class 0 and have cosine 0.6, which a small damping of 0.05 turns into
# $0.6 / 1.05 = 0.571$. The third is alone in class 1, so without itself it has no evidence for it.

# %%
toy = sure_plus.held_out_affinities(
    torch.tensor([[1, 0], [0.6, 0.8], [0, 1]]), torch.eye(2)[[0, 0, 1]]
)
assert abs(toy[0, 0] - 0.571) < 1e-3 and toy[2, 1] == 0
toy

# %% [markdown]
# **A guard.** All of this assumes a varied stream. If images arrive class by class, the mean is one class's and the prototypes
# are wrong. That shows without labels, as neighbours in the stream then agree. The weight $w$ is scaled by $v^3$:
#
# $$v = 1 - \frac{\operatorname{mean}(p_i \cdot p_{i+1}) - 1/C}{\operatorname{mean}(p_i \cdot p_i) - 1/C} \tag{5}$$
#
# **On real data:**

# %%
contenders = {
    "zero-shot": "zero-shot",
    "sure": "sure",
    "tda": ("tda", {"alpha": 2, "beta": 5}),
    "sure-plus": "sure-plus",
}
stream_runs = [lesson.compare(bank, contenders) for bank in streams]
on_streams = pd.concat(
    run.results().assign(
        ms_per_step=[1000 * run.outcomes[name].seconds.mean() for name in run.names]
    )
    for run in stream_runs
)
lesson.table(on_streams, "06_sure_plus")
figure = charts.intervals(
    on_streams,
    "gain",
    "Adapting along a stream, from the centre view alone",
    "gain on zero-shot, points",
)
lesson.figure(
    figure,
    "06_sure_plus",
    streams,
    f"Means over {settings.orders} orders, with paired 95% intervals.",
)

for run in stream_runs:
    say(
        f"{run.bank.name} ({run.bank.backbone}): {tables.verdict('sure-plus', 'TDA', run.gain('sure-plus', 'tda'))}."
    )
if settings.profile == "sample":
    lesson.show_recorded("06_sure_plus", method="sure-plus")

# %% [markdown]
# Which parts matter? We take one away at a time, in one order, on up to three streams.

# %%
few = streams[:3]
removals = {
    "sure-plus": {},
    "no centring": {"centre": False},
    "no whitening": {"whiten": False},
    "no relabelling": {"rounds": 0},
    "no balancing": {"balance": 0},
}
ablation = pd.concat(
    lesson.compare(
        bank,
        {name: ("sure-plus", change) for name, change in removals.items()},
        join=False,
        orders=1,
    ).results()
    for bank in few
)
lesson.save_table(ablation, "06_sure_plus_ablation")
figure = charts.intervals(
    ablation, "gain", "sure-plus, with one part removed", "gain on zero-shot, points"
)
lesson.figure(figure, "06_sure_plus_ablation", few, "One order, with paired 95% intervals.")

# %% [markdown]
# And where does it fail? We try hostile streams, with and without the guard.


# %%
def two_commonest_classes(bank: Bank) -> Bank:
    pair = bank.labels.bincount().topk(2).indices
    kept = bank.take(torch.isin(bank.labels, pair).nonzero()[:, 0])
    names = [bank.class_names[index] for index in pair]
    return replace(
        kept,
        labels=(kept.labels == pair[1]).long(),
        text_features=bank.text_features[pair],
        class_names=names,
    )


guarded = {"sure-plus": "sure-plus", "no guard": ("sure-plus", {"caution": 0})}
stress = []
for bank in few:
    pair = two_commonest_classes(bank)
    for case, task, kind in [
        ("sorted", bank, "sorted"),
        ("imbalanced", bank, "imbalanced"),
        ("2 classes", pair, "shuffled"),
        ("2 classes, imbalanced", pair, "imbalanced"),
    ]:
        results = lesson.compare(task, guarded, join=False, orders=1, stream=kind).results()
        stress.append(results.assign(method=f"{case}: " + results.method))

lesson.save_table(pd.concat(stress), "06_sure_plus_stress")
figure = charts.intervals(
    pd.concat(stress), "gain", "sure-plus on hostile streams", "gain on zero-shot, points"
)
lesson.figure(
    figure,
    "06_sure_plus_stress",
    few,
    "One order, with paired 95% intervals. Imbalanced and 2-class rows use subsets of:",
)

# %% [markdown]
# **What to notice.** The guard does not make a sorted stream useful. It only hands the decision back to zero-shot. And the
# method refines the groups that the text found: it cannot rescue a class that the text has wholly wrong.
#
# ## 3. rta-plus: learn how much each view should count
#
# | Lesson 02's diagnosis | The repair |
# |---|---|
# | The target is a function of the input | Train on the loss of the *pooled answer*, with the regression images' labels |
# | Training sees only confident centre crops | Train on augmented views, plain and under the synthetic shift |
# | Logits in class order hide the rule | Use a few cues $\phi$ that ignore class order |
# | Keeping a tenth discards evidence | Weight every view softly, as AWT does, and average probabilities |
#
# $$\hat p = \sum_i \operatorname{softmax}_i(\boldsymbol\theta \cdot \boldsymbol\phi_i)\, p_i \tag{6}$$
#
# One cue is agreement with the other views, an idea from MTA and R-TPT. Unlike RTA, this needs labels once, in training.

# %%
show_source(rta_plus.view_cues, rta_plus.pooled)

# %% [markdown]
# **By hand.** With one invented cue of 0 and $\ln 3$, and $\theta = 1$, two views get a quarter and three quarters.

# %%
toy = rta_plus.pooled(torch.eye(2), torch.tensor([[1.0], [3]]).log(), torch.ones(1))
assert torch.allclose(toy, torch.tensor([0.25, 0.75]))

# %% [markdown]
# The whole model is these few numbers. Its ablation sets some of them to zero, without training again.

# %%
learnt = pd.Series(method_for(streams[0], "rta-plus", device="cpu").cue_weights, rta_plus.CUES)
learnt.round(2).to_frame("weight")

# %%
without = {
    "no certainty": "certainty",
    "no agreement": "agreement",
    "no crop area": "area",
    "no centre share": "^is the centre",
}
view_methods = {
    "zero-shot": "zero-shot",
    "entropy": "entropy",
    "rta": "rta",
    "mta": "mta",
    "rta-plus": "rta-plus",
}
view_methods |= {
    name: ("rta-plus", {"cue_weights": learnt.mask(learnt.index.str.contains(cue), 0).tolist()})
    for name, cue in without.items()
}

view_runs = lesson.trials(banks, view_methods).runs
if view_runs:
    on_views = pd.concat(run.results(baseline="entropy") for run in view_runs)
    lesson.save_table(on_views, "06_rta_plus")
    figure = charts.intervals(
        on_views,
        "gain",
        "rta-plus, its rivals and its ablation",
        "gain on entropy selection, points",
    )
    lesson.figure(figure, "06_rta_plus", banks, "Bars are paired 95% intervals.")
else:
    say("**Not run:** sections 3 and 4 need a folder of labelled images in `data`.")
for run in view_runs:
    findings = [
        tables.verdict("rta-plus", rival, run.gain("rta-plus", rival))
        for rival in ("entropy", "zero-shot")
    ]
    say(f"{run.bank.name} ({run.bank.backbone}): {'; '.join(findings)}.")

# %% [markdown]
# **What to notice.** The weights were learnt on another model, the small `pocket-rn18`, and are used here unchanged. They
# did meet our synthetic shift, so a gain on that is on home ground. Compare with `mta`, which learns nothing.
#
# ## 4. adaptive: stop encoding when the answer is settled
#
# Every view costs a pass through the encoder, and most images are easy. So read the centre view, then a few more at a time,
# and pool them as `rta-plus` does. Stop after $n$ of $N$ views once the best class leads by enough:
#
# $$p_{(1)} - p_{(2)} \ge \text{settled} - \text{relax} \cdot \frac{n - 1}{N} \tag{7}$$

# %%
show_source(adaptive.Adaptive.step)

# %% [markdown]
# **By hand.** An invented image whose first view is certain costs one view. One that stays undecided costs all nine.

# %%
for toy_view, cost in [([1.0, 0], 1), ([1.0, 1], 9)]:
    toy_method = adaptive.Adaptive(torch.eye(2), cue_weights=learnt.tolist(), settled=0.5, relax=0)
    toy_method.step(torch.tensor([toy_view] * 9))
    assert toy_method.views_used == cost

# %% [markdown]
# ### Exercise 06.2 · Predict, then run
#
# An invented image has 64 views, all exactly undecided. With `settled=0.5`, `relax=1` and 4 views at a time, how
# many views does `adaptive` read?

# %%
guess = 33  # SOLUTION

relaxed = adaptive.Adaptive(torch.eye(2), cue_weights=learnt.tolist(), settled=0.5, relax=1)
relaxed.step(torch.ones(64, 2))
check_prediction(guess, relaxed.views_used)

# %% [markdown] tags=["solution"]
# **Answer.** 33. The margin stays 0, so it stops when the right side of Eq. 7 falls to 0, at $n - 1 = 32$.
# `relax` is what stops a hopeless image from using up the whole budget.

# %% [markdown]
# ### Exercise 06.3 · Break it and explain
#
# Give nine views, each a pair of numbers, on which `adaptive` stops after the first, and all nine would have
# given the other answer. The two prototypes are the axes, and the scale is 10. Then explain which real images are
# like this.

# %%
hasty, patient = (
    kind(torch.eye(2), 10, cue_weights=learnt.tolist())
    for kind in (adaptive.Adaptive, rta_plus.RtaPlus)
)

misleading = [[0.76, 0.64]] + [[0, 1]] * 8  # SOLUTION

check("hasty answer", misleading, hasty, patient)

# %% [markdown] tags=["solution"]
# **Answer.** Those whose centre crop is fairly sure and wrong: a small object at the edge, on a background that
# looks like some class. No rule that stops after one view can notice this. A higher `settled` makes it rarer, and
# costs views on every easy image.

# %% [markdown]
# **Accuracy against cost.** The fixed budgets spend the same on every image.

# %%
costs = []
for bank in banks:
    run = lesson.compare(bank, ["entropy", "rta-plus", "adaptive"])
    costs.append(run.results(baseline="entropy"))
    say(
        f"{bank.name} ({bank.backbone}): with {run.outcomes['adaptive'].views_used:.1f} views on average, {tables.verdict('adaptive', f'entropy on all {bank.views}', run.gain('adaptive', 'entropy'))}."
    )

if banks:
    lesson.save_table(pd.concat(costs), "06_adaptive")
    costs += [
        lesson.compare(bank.take(views=n), ["entropy", "rta-plus"]).results()
        for bank in banks
        for n in (1, 4, 16)
        if n < bank.views
    ]
    figure = charts.curves(
        pd.concat(costs),
        "views_used",
        "accuracy",
        "Accuracy against cost",
        "accuracy, %",
        log_x=True,
    )
    lesson.figure(figure, "06_accuracy_against_cost", banks, "Bands and bars are 95% intervals.")

# %% [markdown]
# **What to notice.** Up and to the left is better. The saving fades where the model is unsure of nearly everything, and a view
# that is sure and wrong ends the search early.
#
# ## Summary
#
# - Keep image evidence apart from the text, and check that the stream is varied before trusting it.
# - A selector needs a target that its input does not already determine, and inputs like those that it will rank.
# - Views are the cost, so spend them on the images that need them.
