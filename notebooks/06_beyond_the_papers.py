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
# Lessons 02 and 04 found reasons why Regression-based Test-Time Adaptation (RTA) and Semantic Uncertainty Regularization (SURE) might not
# deliver. Here each reason gets a repair, under a name of its own: `sure-plus`, `rta-plus` and `adaptive`.
# Then `combined` joins them, and `collection` serves a user who has all of the images at hand. They are **ours, not the papers'**.
#
# The rules are that a method sees no label at test time, and has one setting for every dataset. Only `collection` looks ahead. The settings
# were chosen on validation images. But we scored three designs of `sure-plus` and `collection` on the test sets, so expect a little less
# on new data. The model is CLIP ViT-B/16. Brackets and bars are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
stream_bank = "sample:clip-stream"  # 2,463 flower photos, encoded by CLIP
clean_bank = "sample:clip-flickr"  # 160 Flickr photos with 64 views each
shifted_bank = "sample:clip-flickr-small-object"  # the same, with the object made small
orders = 2  # how many shuffles of the stream are averaged
own_methods = []  # names that you have registered; they join the main comparisons
seed = 0  # for everything random
images = 300  # the most images that are taken from a bank with many views
most_views = 64  # and the most views of each
stream_images = None  # a number takes that many of the stream at random; None takes them all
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
import math
from dataclasses import replace

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from sklearn.decomposition import PCA
from torch import Tensor
from torch.nn.functional import normalize

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.methods.ours import relabelling, rta_plus

sns.set_theme(style="whitegrid", palette="colorblind")
own_methods = [*own_methods, *(name for file in plugin for name in tta_lib.load_plugin(file))]
stream = tta_lib.load_bank(stream_bank).subset(stream_images, seed)
clean = tta_lib.load_bank(clean_bank).subset(images, seed, most_views)
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)

# %% [markdown]
# ## 1. Why can SURE's prototypes not move?
#
# SURE moves each class's prototype, the feature of its text, towards the images of that class. To see where both lie, we use **principal component
# analysis (PCA)**, which finds the two directions along which a set of vectors differs most.

# %%
pictured = stream.subset(600, seed)
vectors = torch.cat([pictured.features[:, 0], pictured.text_features])
points = pd.DataFrame(
    PCA(2, random_state=0).fit_transform(vectors), columns=["direction 1", "direction 2"]
)
points["kind"] = ["images"] * len(pictured) + ["text prototypes"] * len(pictured.class_names)

grid = sns.relplot(
    points, x="direction 1", y="direction 2", hue="kind", style="kind", height=3.8, aspect=1.8
)
lesson.figure(grid, "06_modality_gap", pictured)

# %% [markdown]
# **What we saw.** Images and texts form two separate clouds. So a prototype that moves towards *one* image moves towards *all* of them, and soon wins
# everything. SURE avoids that by hardly moving, and so can learn little.
#
# ## 2. Can we learn from the images, and leave the text alone?
#
# `sure-plus` builds *image* prototypes beside the text ones, from the $n$ images that it has seen. Image $i$ has the feature $\mathbf f_i$, of $d$ numbers, and
# the zero-shot logits $\mathbf z_i$, one for each of the $C$ classes. We build it on the first 512 images of a shuffled stream.

# %%
order = tta_lib.evaluate.stream_order(len(stream), seed)
past = (
    order[: min(512, 16 * ((len(stream) - 1) // 16))] or order[:-1]
)  # the library refits every 16 images
f = stream.features[past, 0].double()  # (n, d)
text = stream.text_features.double()
z = stream.logit_scale * f @ text.T  # (n, C)
(n, d), C = f.shape, len(text)

# %% [markdown]
# **Step 1: centre and whiten.** Subtract the mean feature $\mathbf m$, which removes what all images share. Then shrink the directions in which images of
# the *same* class differ, such as the background. That is called **whitening**. It needs $\Sigma$, the covariance of the features within classes, which we
# estimate with the zero-shot probabilities in place of labels:
#
# $$\mathbf u = \operatorname{Norm}\left((\Sigma + \lambda I)^{-1/2} (\mathbf f - \mathbf m)\right) \tag{1}$$
#
# Norm scales a vector to length 1, and $I$ is the identity matrix. The number $\lambda$ keeps the estimate safe while there are few images. It is 0.4 times
# the mean variance in $\Sigma$, times $1 + d / n$.

# %%
m, p = f.mean(dim=0), z.softmax(dim=1)
sizes = p.sum(dim=0)[:, None]  # how many images each class has, softly counted
class_means = p.T @ (f - m) / (sizes + 2)  # the 2 pulls a rare class's mean towards m
Sigma = ((f - m).T @ (f - m) - class_means.T @ (sizes * class_means)) / n
ridge = 0.4 * Sigma.diagonal().mean() * (1 + d / n)

variances, directions = torch.linalg.eigh(Sigma + ridge * torch.eye(d))
whiten = directions / variances.sqrt()
u = normalize((f - m) @ whiten)  # (n, d)

theirs = normalize((f - m) @ relabelling.whitener(f - m, p, 0.4))
assert torch.allclose(u @ u.T, theirs @ theirs.T, atol=1e-4)  # the same, up to a rotation

# %% [markdown]
# **Step 2: label softly.** Every image counts a little for every class. Its scores $\mathbf s_i$, which start as $\mathbf z_i$, give the probabilities
# $p_i = \operatorname{softmax}(\tau \mathbf s_i)$, where $\tau = 0.7$ makes them softer. Its **soft label** $q_{ic}$ for class $c$ is then tilted towards classes that have
# few images, so that a class which the text rarely picks still gets a prototype:
#
# $$q_{ic} \propto p_{ic}\, t_c \qquad t_c = \Big(\sum_j p_{jc}\Big)^{-\beta} \tag{2}$$
#
# Here $j$ runs over the images, and $\propto$ means that each image's labels are scaled to sum to one. With $\beta = 0$ the **tilt** $t$ does nothing.
#
# A tilt does harm if some classes really are rare or absent. So we use $\beta = e^{2.5}$, where the **evenness** $e$ is $1/C$ over the chance that two
# different images share a class, by their zero-shot probabilities. It is 1 if the classes are equally common, and falls as a few take over.
#
# ### Exercise 06.1 · Implement
#
# Write Eq. 2.


# %%
def tilted_labels(logits: Tensor, tau: float, beta: float) -> Tensor:
    """Scores s (images, classes) -> soft labels q (images, classes)."""
    # BEGIN SOLUTION
    p = torch.softmax(tau * logits, dim=1)
    q = p / p.sum(dim=0) ** beta
    return q / q.sum(dim=1, keepdim=True)
    # END SOLUTION


check("soft labels", tilted_labels)

# %% [markdown]
# Scaling each image's labels undoes part of the tilt. So we find it five times over, each time with $p_{jc} / \sum_k p_{jk} t_k$ in place of $p_{jc}$.
# At $\beta = 1$ this is **Sinkhorn's algorithm**, which makes the classes equally common.
#
# **By hand.** Two invented images both prefer class 0. The tilt hands the less sure one to class 1.


# %%
def log_tilt(s: Tensor, tau: float, beta: float) -> Tensor:
    """Scores s (images, classes) -> log t (classes,)."""
    p, t = torch.softmax(tau * s, dim=1), torch.ones_like(s[0])
    for _ in range(5):
        t = ((p / (p @ t)[:, None]).sum(dim=0) + 1e-3) ** -beta  # so that t stays finite
    return t.log()


toy = torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log()
toy = (toy + log_tilt(toy, 1, 1)).softmax(dim=1)
assert torch.allclose(toy.sum(dim=0), torch.ones(2), atol=0.01)
toy

# %% [markdown]
# **Step 3: relabel, without self-votes.** The image prototype of class $c$ is the sum of the images, each weighted by its soft label. A class with two or three
# images would get a noisy one, so the sum starts from an **anchor**: 0.6 of $\mathbf a_c$, the class's text feature, put through Eq. 1 with the texts' own mean
# as $\mathbf m$. The idea is from StatA (Statistical Anchor; Zanella et al., 2025). An image's new score for $c$ is its text logit, plus its cosine to the prototype
# of the *other* images, with a weight $w$:
#
# $$s_{ic} = z_{ic} + w \cos\Big(\mathbf u_i,\; 0.6\, \mathbf a_c + \sum_{j \ne i} q_{jc} \mathbf u_j\Big) \tag{3}$$
#
# We add 0.1 to a prototype's length in that cosine, so that one with almost no support says almost nothing.
#
# **By hand.** Three invented points, and no anchors. The first two share class 0 and have a cosine of 0.6, which becomes $0.6 / 1.1 = 0.545$. The third is alone in class 1, so
# without itself it has no evidence for it.


# %%
def held_out_cosines(u: Tensor, q: Tensor, anchors: Tensor, damping: float = 0.1) -> Tensor:
    """Unit points (n, d), soft labels (n, C) and anchors (C, d) -> the cosines of Eq. 3 (n, C)."""
    sums = anchors + q.T @ u  # (C, d), with every image in them
    dots = u @ sums.T
    # Taking image i out of a sum changes its dot product and its squared length like this:
    squared_lengths = sums.square().sum(dim=1) - 2 * q * dots + q**2
    return (dots - q) / (squared_lengths.clamp(min=0).sqrt() + damping)


toy_points = torch.tensor([[1, 0], [0.6, 0.8], [0, 1]])
toy = held_out_cosines(toy_points, torch.eye(2)[[0, 0, 1]], torch.zeros(2, 2))
assert abs(toy[0, 0] - 0.545) < 1e-3 and toy[2, 1] == 0
toy

# %% [markdown]
# **How much should the images count?** Two things can make their prototypes wrong. The first is too few images for the number of classes. The second is a
# stream that arrives class by class, whose mean is then one class's. That shows without labels, because neighbours in the stream agree. With $p_i$ for the
# zero-shot probabilities of the $i$-th image, the stream's **variety** $v$ is near 1 if it is shuffled and near 0 if it is sorted:
#
# $$v = 1 - \frac{\operatorname{mean}(p_i \cdot p_{i+1}) - 1/C}{\operatorname{mean}(p_i \cdot p_i) - 1/C} \tag{4}$$
#
# The **trust** $r$, from 0 to 1, takes in both, and the weight in Eq. 3 is $w = 25\, r$. We call the factor $v^{12}$ the **guard**:
#
# $$r = \frac{n}{n + C + 50}\; v^{12} \tag{5}$$
#
# So a stream needs one image for each class, and 50 more, to earn half of the full weight. We repeat steps 2 and 3 five times.

# %%
variety = 1 - ((p[1:] * p[:-1]).sum(dim=1).mean() - 1 / C) / (p.square().sum(dim=1).mean() - 1 / C)
trust = n / (n + C + 50) * variety.clamp(0, 1) ** 12
print(
    f"After {n} images of {C} classes, the variety is {variety:.2f} and the trust is {trust:.2f}."
)

shared = (p @ p.T).fill_diagonal_(0).sum() / max(1, n * (n - 1))  # that two images share a class
beta = (1 / (C * shared)).clamp(max=1) ** 2.5
anchors = 0.6 * normalize((text - text.mean(dim=0)) @ whiten)

s = z
for _ in range(5):
    q = (0.7 * s + log_tilt(s, 0.7, beta)).softmax(dim=1)  # Eq. 2
    s = z + 25 * trust * held_out_cosines(u, q, anchors)  # Eq. 3
tilt = log_tilt(s, 0.7, beta)
q = (0.7 * s + tilt).softmax(dim=1)
sums = anchors + q.T @ u
image_prototypes = sums / (sums.norm(dim=1, keepdim=True) + 0.1)  # (C, d)

# %% [markdown]
# **Step 4: predict.** A new image gets its scores $\mathbf s$ from Eq. 3, with every remembered image in the sum. The text favours the same classes
# on this image as on the others, so we add $0.8\, r \log t$ too. That helps even while the stream is too short for good prototypes.
# The added evidence would inflate the confidence. So we scale the scores back to a little under the standard deviation, std, of its text logits $\mathbf z$:
#
# $$\hat p = \operatorname{softmax}\Big((1 - 0.3\, r)\, \frac{\operatorname{std} \mathbf z}{\operatorname{std} \mathbf s}\, \mathbf s\Big) \tag{6}$$
#
# That last idea is from SaLS (Sample-adaptive Logit Scaling; Murugesan et al., 2024). Class means with a shared covariance come from Gaussian discriminant analysis,
# which the methods DOTA and ADAPT (2025) brought to test-time adaptation.

# %%
new = stream.features[order[n], 0].double()
text_logits = stream.logit_scale * text @ new
s = text_logits + 25 * trust * image_prototypes @ normalize((new - m) @ whiten, dim=0)
s += 0.8 * trust * (tilt - tilt.mean())
scores = (1 - 0.3 * trust) * text_logits.std() / s.std() * s

method = tta_lib.make_method("sure-plus", text, stream.logit_scale)
for feature in f:
    method.step(feature[None])
assert n < 16 or torch.allclose(scores, method.step(new[None]), atol=1e-2)

# %% [markdown]
# **On the whole stream**, beside SURE and TDA (Training-free Dynamic Adapter; Karmanov et al., 2024), a strong method that keeps a cache of confident images. ECE is
# the expected calibration error of lesson 04.

# %%
methods = {name: name for name in ["zero-shot", "sure", "tda", "sure-plus", *own_methods]}
on_stream = tta_lib.compare(stream, methods, orders=orders, seed=seed).results()
show_table(on_stream)
lesson.table(on_stream, "06_sure_plus")

# %% [markdown]
# Which parts matter? We take one away at a time.

# %%
removals = {
    "sure-plus": {},
    "no centring": {"centre": False},
    "no whitening": {"whiten": False},
    "no relabelling": {"rounds": 0},
    "no anchor": {"anchor": 0},
    "no tilt in the answer": {"answer_tilt": 0},
    "no tilt": {"balance": 0},
}
methods = {name: ("sure-plus", change) for name, change in removals.items()}
ablation = tta_lib.compare(stream, methods, orders=1, seed=seed).results()
lesson.table(ablation, "06_sure_plus_ablation")

grid = sns.FacetGrid(ablation, height=3, aspect=2.6)
grid.map(plt.hlines, "method", "gain_low", "gain_high").map(sns.scatterplot, "gain", "method", s=80)
grid.refline(x=0).set(xlabel="gain on zero-shot, points", ylabel="")
lesson.figure(grid, "06_sure_plus_ablation", stream, "One order, with paired 95% intervals.")

# %% [markdown]
# **What we saw.** `sure-plus` gains several points on this stream, and more than TDA, though it is less well calibrated than zero-shot.
# Relabelling and whitening matter most. Lesson 05 runs it on other streams, where it can gain much less.
#
# And where does it fail? We try hostile streams, with and without the guard: sorted by class, with very unequal classes, and with only two classes.

# %%
pair = stream.labels.bincount(minlength=C).topk(2).indices
two = stream.take(torch.isin(stream.labels, pair).nonzero()[:, 0])
two = replace(
    two,
    labels=(two.labels == pair[1]).long(),
    text_features=stream.text_features[pair],
    class_names=[stream.class_names[index] for index in pair],
)

guarded = {"with the guard": "sure-plus", "without": ("sure-plus", {"caution": 0})}
tables = []
for task, kind in [
    (stream, "sorted"),
    (stream, "imbalanced"),
    (two, "shuffled"),
    (two, "imbalanced"),
]:
    run = tta_lib.compare(task, guarded, orders=1, seed=seed, stream=kind)
    tables.append(
        run.results().assign(
            case=f"{len(task.class_names)} classes, {kind}, {len(run.bank):,} images"
        )
    )
stress = pd.concat(tables)
lesson.table(stress, "06_sure_plus_stress")

# %%
grid = sns.FacetGrid(stress, col="method", height=3, aspect=1.7)
grid.map(plt.hlines, "case", "gain_low", "gain_high").map(sns.scatterplot, "gain", "case", s=80)
grid.refline(x=0).set_titles("{col_name}").set(xlabel="gain on zero-shot, points", ylabel="")
lesson.figure(
    grid, "06_sure_plus_stress", stream, "One order, with paired 95% intervals, on parts of:"
)

# %% [markdown]
# **What we saw.** The guard does not make a sorted stream useful. It only hands the decision back to zero-shot. And the method refines the groups that the text found:
# it cannot rescue a class that the text has wholly wrong.
#
# ## 3. Can we learn how much each view should count?
#
# `rta-plus` answers each of lesson 02's complaints about RTA's regressor:
#
# | The complaint | The repair |
# |---|---|
# | The target is a function of the input | Train on the error of the *final answer*, with the training images' labels |
# | Training sees only confident centre crops | Train on random crops, plain and under the synthetic shift |
# | Logits in class order hide the rule | Describe a view by a few **cues** that ignore class order |
# | Keeping a tenth of the views discards evidence | Give every view a share, and average the probabilities |
#
# View $i$ has the probabilities $p_i$ and eight cues $\boldsymbol\phi_i$. The whole model is eight weights $\boldsymbol\theta$, and a softmax over the views gives their shares:
#
# $$\hat p = \sum_i \operatorname{softmax}_i(\boldsymbol\theta \cdot \boldsymbol\phi_i)\, p_i \tag{7}$$
#
# **By hand.** With one invented cue of 0 and $\ln 3$, and $\theta = 1$, two views get a quarter and three quarters.


# %%
def pooled(p: Tensor, cues: Tensor, theta: Tensor) -> Tensor:
    """Probabilities (views, C), cues (views, count) and weights (count,) -> (C,)."""
    return (cues @ theta).softmax(dim=0) @ p


toy = pooled(torch.eye(2), torch.tensor([[1.0], [3]]).log(), torch.ones(1))
assert torch.allclose(toy, torch.tensor([0.25, 0.75]))

# %% [markdown]
# Here are the cues on a real image, and the weights that were learnt for them. Unlike RTA, that training needs labels, once. The cue of agreement with the other views
# is an idea from MTA (MeanShift for Test-time Augmentation; Zanella and Ben Ayed, 2024), which looks for the densest cluster of views and learns nothing.

# %%
views, boxes = shifted.features[0], shifted.boxes[0]
log_p = (shifted.logit_scale * views @ shifted.text_features.T).log_softmax(dim=1)
p = log_p.exp()
best, second = p.topk(2).values.T
certainty = 1 + (p * log_p).sum(dim=1) / math.log(p.shape[1])  # 1 at no entropy, 0 at the most
rank = 1 + certainty.argsort(descending=True, stable=True).argsort()
others = best @ p - best[:, None] * p  # the other views' opinion, in which a sure one counts more
area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1).abs()
centre = (torch.arange(len(views)) == 0) * math.log(len(views))
cues = [
    certainty,
    -rank.log(),
    best - second,
    torch.cosine_similarity(others, p),
    area,
    area * best[0],
    centre,
    centre * best[0],
]

method = tta_lib.make_method("rta-plus", shifted.text_features, shifted.logit_scale)
assert torch.allclose(
    pooled(p, torch.stack(cues, dim=1), method.cue_weights), method.step(views, boxes), atol=1e-3
)
theta = pd.Series(method.cue_weights, rta_plus.CUES)
theta.round(2).to_frame("weight")

# %% [markdown]
# We compare it with entropy selection (lesson 01). To see which cues matter, we also set some weights to zero, without training again.

# %%
methods = {name: name for name in ["zero-shot", "entropy", "mta", "rta-plus", *own_methods]}
for name, cue in {
    "no certainty": "certainty",
    "no agreement": "agreement",
    "no crop area": "area",
    "no centre share": "^is the centre",
}.items():
    methods[name] = (
        "rta-plus",
        {"cue_weights": theta.mask(theta.index.str.contains(cue), 0).tolist()},
    )
on_views = pd.concat(
    tta_lib.compare(bank, methods).results(baseline="entropy") for bank in (clean, shifted)
)
lesson.table(on_views, "06_rta_plus")

grid = sns.FacetGrid(on_views, col="dataset", height=3.8, aspect=1.3)
grid.map(plt.hlines, "method", "gain_low", "gain_high").map(sns.scatterplot, "gain", "method", s=80)
grid.refline(x=0).set_titles("{col_name}").set(
    xlabel="gain on entropy selection, points", ylabel=""
)
lesson.figure(grid, "06_rta_plus", [clean, shifted], "Bars are paired 95% intervals.")

# %% [markdown]
# **What we saw.** On these few images `rta-plus` cannot be told from entropy selection, since its bars cross zero. Its weights were
# learnt on another model, a small ImageNet classifier, and are used here unchanged. They did meet our synthetic shift, so even a gain on
# that would be on home ground.
#
# ## 4. Can we stop encoding when the answer is settled?
#
# Every view costs a pass through the image encoder, and most images are easy. So `adaptive` reads the centre view, then four more at a time, and pools them as
# `rta-plus` does. Let $\hat p_{(1)}$ and $\hat p_{(2)}$ be the two highest pooled probabilities after $n$ of the $N$ views. It stops once the best class leads by enough:
#
# $$\hat p_{(1)} - \hat p_{(2)} \ge a - b\, \frac{n - 1}{N} \tag{8}$$
#
# The option `settled` is $a$, the lead that is enough at once. The option `relax` is $b$, which lowers the bar as views are spent. Both are 0.5.

# %%
for count in [*range(1, len(views), 4), len(views)]:
    best, second = method.step(views[:count], boxes[:count]).topk(2).values
    if best - second >= 0.5 - 0.5 * (count - 1) / len(views):
        break
print(f"This image needs {count} of its {len(views)} views.")

adaptive = tta_lib.make_method("adaptive", shifted.text_features, shifted.logit_scale)
adaptive.step(views, boxes)
assert adaptive.views_used == count

# %% [markdown]
# **By hand.** An invented image whose first view is certain costs one view. With $b = 0$, one that stays undecided costs all nine.

# %%
for toy_view, cost in [([1.0, 0], 1), ([1.0, 1], 9)]:
    toy = tta_lib.make_method("adaptive", torch.eye(2), relax=0)
    toy.step(torch.tensor([toy_view] * 9))
    assert toy.views_used == cost

# %% [markdown]
# ### Exercise 06.2 · Predict, then run
#
# An invented image has 64 views, all exactly undecided. With `settled=0.5`, `relax=1` and 4 views at a time, how
# many views does `adaptive` read?

# %%
guess = 33  # SOLUTION

relaxed = tta_lib.make_method("adaptive", torch.eye(2), settled=0.5, relax=1)
relaxed.step(torch.ones(64, 2))
check_prediction(guess, relaxed.views_used)

# %% [markdown] tags=["solution"]
# **Answer.** 33. The lead stays 0, so it stops when the right side of Eq. 8 falls to 0, at $n - 1 = 32$.
# `relax` is what stops a hopeless image from using up the whole budget.

# %% [markdown]
# ### Exercise 06.3 · Break it and explain
#
# Give nine views, each a pair of numbers, on which `adaptive` stops after the first, and all nine would have
# given the other answer. The two prototypes are the axes, and the scale is 10. Then explain which real images are
# like this.

# %%
hasty, patient = (tta_lib.make_method(name, torch.eye(2), 10) for name in ("adaptive", "rta-plus"))

misleading = [[0.76, 0.64]] + [[0, 1]] * 8  # SOLUTION

check("hasty answer", misleading, hasty, patient)

# %% [markdown] tags=["solution"]
# **Answer.** Those whose centre crop is fairly sure and wrong: a small object at the edge, on a background that
# looks like some class. No rule that stops after one view can notice this. A higher `settled` makes it rarer, and
# costs views on every easy image.

# %% [markdown]
# **Accuracy against cost.** The other two methods spend the same number of views on every image, so we try them with several.

# %%
tables = []
for bank in (clean, shifted):
    run = tta_lib.compare(bank, ["entropy", "rta-plus", "adaptive"])
    used, gain = run.outcomes["adaptive"].views_used, run.gain("adaptive", "entropy")
    print(
        f"{bank.name}: adaptive reads {used:.1f} views on average,\n  and gains {gain} points on entropy selection with {bank.views}."
    )
    tables += [
        tta_lib.compare(bank.take(views=few), ["entropy", "rta-plus"]).results()
        for few in (2, 4, 16)
        if few < bank.views
    ]
    tables.append(run.results())
costs = pd.concat(tables)
lesson.table(costs, "06_adaptive")

# %%
grid = sns.FacetGrid(
    costs,
    col="dataset",
    hue="method",
    hue_kws={"marker": list("os*"), "markersize": [7, 7, 16]},
    height=4,
    aspect=1.1,
)
grid.map(
    lambda x, low, high, color, **_: plt.vlines(x, low, high, color, alpha=0.4),
    "views_used",
    "ci_low",
    "ci_high",
)
grid.map(sns.lineplot, "views_used", "accuracy").add_legend().set_titles("{col_name}")
grid.set(xlabel="views encoded for each image", ylabel="accuracy, %")
lesson.figure(grid, "06_accuracy_against_cost", [clean, shifted], "Bars are 95% intervals.")

# %% [markdown]
# **What we saw.** Up and to the left is better. On clean photos `adaptive` reads a quarter of the views, and loses no accuracy that we
# can measure. The saving shrinks under the shift, where the model is unsure more often.
#
# ## 5. Can the two repairs work together?
#
# `adaptive` learns more about *this* image, and `sure-plus` learns from the *others*. So `combined` runs the first, and hands the logarithm of its pooled
# probabilities to the second, in place of the text logits $\mathbf z$ of Eq. 6. With one view it is `sure-plus`, and on the first images it is `adaptive`.

# %%
parts = ["adaptive", "sure-plus", "combined"]
joined = pd.concat(
    tta_lib.compare(bank, parts, orders=1, seed=seed).results() for bank in (clean, shifted)
)
show_table(joined)
lesson.table(joined, "06_combined")

# %% [markdown]
# **What we saw.** These banks hold far fewer images than classes, so the others have little to say, and `combined` stays close to `adaptive`. They cannot show whether the two
# gains add up. That needs many views of a long stream, and [the manual](../docs/our-methods.md#combined) has such a test.
#
# ## 6. What if we have all of the images at once?
#
# A user with a folder need not answer for the first image before seeing the last. A method that looks at all of them first, still with no labels, is called
# **transductive**. It has an easier task, so it is marked, and never ranked among the others.
#
# `collection` runs steps 1 to 3 on the whole set, and answers with the last scores, plus $r \log t$. It adds a vote of the neighbours, an idea from TransCLIP (Zanella et al., 2024).
# Let $W_{ij}$ be the cosine of $\mathbf u_i$ and $\mathbf u_j$ if $j$ is among the five nearest others of $i$, and 0 if not. With $h_{ic}$ for the cosine of Eq. 3:
#
# $$s_{ic} = z_{ic} + r \Big(30\, h_{ic} + \sum_j (W_{ij} + W_{ji})\, q_{jc}\Big) \tag{9}$$
#
# A set has no order, so the variety in the trust $r$ compares every pair of images. With the whole set in view, we can also trust a low evenness $e$. So
# $\beta = \max(-1, 3e - 2)$, and below $e = 2/3$ the tilt turns round: it favours the common classes, which keeps absent ones from taking images.
# The other constants were chosen again for this task, and are in the code.

# %%
f = stream.features[:, 0]
z, n = stream.logit_scale * f @ stream.text_features.T, len(f)
p = z.softmax(dim=1)
whiten = relabelling.whitener(f - f.mean(dim=0), p, 0.4)
u, a = (normalize((x - x.mean(dim=0)) @ whiten) for x in (f, stream.text_features))
nearest = (u @ u.T).fill_diagonal_(0).clamp(min=0).topk(min(5, n))
W = torch.zeros(n, n).scatter(1, nearest.indices, nearest.values)

shared = ((p @ p.T).fill_diagonal_(0).sum() / max(1, n * (n - 1))).clamp(min=1 / C)
variety = 1 - (shared - 1 / C) / (p.square().sum(dim=1).mean() - 1 / C)
trust, s = n / (n + C + 200) * variety.clamp(0, 1) ** 10, z
beta = (3 / (C * shared) - 2).clamp(min=-1)
for _ in range(8):
    q = (0.6 * s + log_tilt(s, 0.6, beta)).softmax(dim=1)
    s = z + trust * (30 * held_out_cosines(u, q, 0.3 * a, 0.2) + (W + W.T) @ q)
s += trust * log_tilt(s, 0.6, beta)

method = tta_lib.make_method("collection", stream.text_features, stream.logit_scale)
assert (method.score_all(f[:, None]).argmax(dim=1) == s.argmax(dim=1)).float().mean() > 0.99

# %%
on_the_set = tta_lib.compare(stream, ["zero-shot", "transclip", "collection"]).results()
show_table(on_the_set)
lesson.table(on_the_set, "06_collection")

# %% [markdown]
# **What we saw.** Seeing everything first gains more than the stream did, and costs calibration. [The manual](../docs/our-methods.md) puts both of our methods beside their
# strongest peers, on nine sets of images.
#
# ## Summary
#
# - Keep the evidence of images apart from the text, and check that the stream is long and varied before you trust it.
# - A selector needs a target that its input does not already determine, and training inputs like those that it will rank.
# - Views are the cost, so spend them on the images that need them.
