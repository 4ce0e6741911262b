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
# [← Lesson 05b](05b_is_it_our_bug.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 07 →](07_your_own_data.ipynb)
#
# **What you will find.** A stream can help, if what the images show is kept apart from the text. The picture has our `sure-plus` on
# Flowers102, beside SURE and two peers. How much it gains depends on the dataset: little, where the plain model is already good.
#
# ![Four methods' gain on zero-shot, by kind of stream](../outputs/lessons/figures/06_streams.png)
#
# Lessons 02 and 04 found reasons why Regression-based Test-Time Adaptation (RTA) and Semantic Uncertainty Regularization (SURE) might not
# deliver. Here each reason gets a repair, under a name of its own: `sure-plus`, `rta-plus` and `adaptive`.
# Then `collection` serves a user who has all of the images at hand. They are **ours, not the papers'**.
#
# The rules are that a method sees no label at test time, and has one setting for every dataset. Only `collection` looks ahead. The settings
# were chosen on validation images. But earlier designs were scored on these test sets too, so expect a little less on
# new data. The model is CLIP ViT-B/16. Brackets and bars are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
stream_bank = "sample:clip-stream"  # 2,463 flower photos, encoded by CLIP
clean_bank = "sample:clip-flickr"  # 160 Flickr photos with 64 views each
shifted_bank = "sample:clip-flickr-small-object"  # the same, with the object made small
orders = 1  # how many shuffles of the stream are averaged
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
    assert repository, "Set repository to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
from tta_lib.course import Saver

lesson = Saver(out)  # captions each figure, and saves the results if out is set

# %%
import math

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from sklearn.decomposition import PCA
from torch import Tensor
from torch.nn.functional import normalize

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.methods.ours import relabelling, restraint, rta_plus
from tta_lib.report import charts
from tta_lib.report.tables import meaning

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
# **Step 1: weigh, centre and whiten.** A real stream has **strays**: images of none of the classes. They match every text badly. So we compare an image's best
# logit with $g$, a good match, which only a tenth of the images exceed. Its **belonging** $b_i$, from 0 to 1, is its weight in every sum below:
#
# $$b_i = \operatorname{sigmoid}\left(\max_c z_{ic} - g + 4.5\right) \tag{1}$$
#
# Subtract the mean feature $\mathbf m$, which removes what all images share. Then shrink the few directions along which the images differ most, so that
# these do not drown the rest. That is called **whitening**, and needs the features' covariance $\Sigma$:
#
# $$\mathbf u = \operatorname{Norm}\left((\Sigma + \lambda I)^{-1/2} (\mathbf f - \mathbf m)\right) \tag{2}$$
#
# Norm scales a vector to length 1, and $I$ is the identity matrix. The number $\lambda$ keeps the estimate safe while there are few images. It is 0.4 times
# the mean variance in $\Sigma$, times $1 + d / B$, where $B$ is the sum of the $b_i$.

# %%
good = z.amax(dim=1).quantile(0.9)
b = torch.sigmoid(z.amax(dim=1) - good + 4.5)[:, None]  # (n, 1)
B = b.sum()

m = (b * f).sum(dim=0) / B
Sigma = (f - m).T @ (b * (f - m)) / B
ridge = 0.4 * Sigma.diagonal().mean() * (1 + d / B)
variances, directions = torch.linalg.eigh(Sigma + ridge * torch.eye(d))
whiten = directions / variances.sqrt()
u = normalize((f - m) @ whiten)  # (n, d)

theirs = relabelling.placed(f, text, z, reach=4.5, shrinkage=0.4).points
assert torch.allclose(u @ u.T, theirs @ theirs.T, atol=1e-4)  # the same, up to a rotation

# %% [markdown]
# **Step 2: label softly.** Every image counts a little for every class. Its scores $\mathbf s_i$, which start as $\mathbf z_i$, give the probabilities
# $p_i = \operatorname{softmax}(\tau \mathbf s_i)$, where $\tau = 0.7$ makes them softer. Its **soft label** $q_{ic}$ for class $c$ is then tilted towards classes that have
# few images, so that a class which the text rarely picks still gets a prototype:
#
# $$q_{ic} \propto p_{ic}\, t_c \qquad t_c = \Big(\sum_j p_{jc}\Big)^{-\beta} \tag{3}$$
#
# Here $j$ runs over the images, and $\propto$ means that each image's labels are scaled to sum to one. With $\beta = 0$ the **tilt** $t$ does nothing.
#
# A tilt does harm if some classes really are rare or absent. So we use $\beta = E^2$, where the **evenness** $E$ is $1/C$ over the chance that two
# different images share a class. It is 1 if the classes are equally common, and falls as a few take over. We measure it on the latest scores, and never take
# less than $E_0$, that of the text's own answers.
#
# ### Exercise 06.1 · Implement
#
# Write Eq. 3.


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
def log_tilt(s: Tensor, tau: float, beta: float, b: Tensor | float = 1) -> Tensor:
    """Scores s (images, classes) and their belonging (images, 1) -> log t (classes,)."""
    p, t = torch.softmax(tau * s, dim=1), torch.ones_like(s[0])
    for _ in range(5):
        t = ((b * p / (p @ t)[:, None]).sum(dim=0) + 1e-3) ** -beta  # so that t stays finite
    return t.log()


toy = torch.tensor([[0.9, 0.1], [0.6, 0.4]]).log()
toy = (toy + log_tilt(toy, 1, 1)).softmax(dim=1)
assert torch.allclose(toy.sum(dim=0), torch.ones(2), atol=0.01)
toy

# %% [markdown]
# **Step 3: relabel, without self-votes.** The image prototype of class $c$ is the sum of the images, each weighted by its soft label. A class with two or three
# images would get a noisy one, so the sum starts from an **anchor**: 0.6 of $\mathbf a_c$, the class's text feature, put through Eq. 2 with the texts' own mean
# as $\mathbf m$. The idea is from StatA (Statistical Anchor; Zanella et al., 2025). An image's new score for $c$ is its text logit, plus its cosine to the prototype
# of the *other* images, with a weight $w$:
#
# $$s_{ic} = z_{ic} + w \cos\Big(\mathbf u_i,\; 0.6\, \mathbf a_c + \sum_{j \ne i} q_{jc} \mathbf u_j\Big) + v_{ic} \tag{4}$$
#
# We add 0.1 to a prototype's length in that cosine, so that one with almost no support says almost nothing. The last term, $v_{ic}$, comes next.
#
# Centring has a flaw. If nearly all images are of one class, then $\mathbf m$ *is* that class's prototype, and only noise is left of it. So every point gets one
# more coordinate, the same for all, which puts back what they shared. Its square is $\kappa = (1 - E) / (EC)$: 0 for even classes, and nearly 1 for a single one.
#
# **By hand.** Three invented points, and no anchors. The first two share class 0 and have a cosine of 0.6, which becomes $0.6 / 1.1 = 0.545$. The third is alone in class 1, so
# without itself it has no evidence for it.


# %%
def held_out_cosines(
    u: Tensor, q: Tensor, anchors: Tensor, kappa: float = 0, damping: float = 0.1
) -> Tensor:
    """Unit points (n, d), soft labels (n, C) and anchors (C, d) -> the cosines of Eq. 4 (n, C)."""
    sums, others = anchors + q.T @ u, q.sum(dim=0) - q  # the sums (C, d) have every image in them
    dots = u @ sums.T
    # Taking image i out of a sum changes its dot product and its squared length like this:
    squared_lengths = sums.square().sum(dim=1) - 2 * q * dots + q**2 + kappa * others**2
    return (dots - q + kappa * others) / (squared_lengths.clamp(min=0).sqrt() + damping)


toy_points = torch.tensor([[1, 0], [0.6, 0.8], [0, 1]])
toy = held_out_cosines(toy_points, torch.eye(2)[[0, 0, 1]], torch.zeros(2, 2))
assert abs(toy[0, 0] - 0.545) < 1e-3 and toy[2, 1] == 0
toy

# %% [markdown]
# **Neighbours in the stream vote.** If images come in runs of one class, the labels of the image before and the image after are evidence. The
# **stickiness** $\rho$ measures that: 0 if neighbours agree only by chance, and near 1 if they always do. Each of the two adds
# $\log(1 + C q_{jc}\, \rho / (1 - \rho))$ to $v_{ic}$. And $\kappa$ is scaled by $1 - \rho$, since the first classes of a sorted stream are not all that it has.
#
# **How much should the images count?** Prototypes from a few images are poor. So the weight in Eq. 4 is $w = 25\, r$, with the **trust** $r = B / (B + E_0 C + 50)$.
# A stream needs about one image for each class, and 50 more, to earn half of the full weight. We repeat steps 2 and 3 five times.


# %%
def evenness(p: Tensor, b: Tensor | float = 1) -> float:
    """Probabilities (n, C) and weights (n, 1) -> E."""
    pairs = (b * torch.ones(len(p), len(p), dtype=p.dtype)).T.mul(b).fill_diagonal_(0)
    return float((pairs.sum() / (C * pairs * (p @ p.T)).sum()).nan_to_num(1).clamp(max=1))


def votes(q: Tensor) -> tuple[Tensor, float]:
    """Soft labels in stream order (n, C) -> v (n, C) and rho."""
    chance = 1 / (C * evenness(q))
    in_turn, with_itself = (q[1:] * q[:-1]).sum(dim=1).mean(), q.square().sum(dim=1).mean()
    rho = float(((in_turn - chance) / (with_itself - chance).clamp(min=1e-6)).clamp(0, 0.95))
    each, nobody = (C * q * rho / (1 - rho)).log1p(), torch.zeros(1, C)
    return torch.cat([nobody, each[:-1]]) + torch.cat([each[1:], nobody]), rho


# %%
E0, s, rho = evenness(z.softmax(dim=1)), z, 0
trust, anchors = B / (B + E0 * C + 50), 0.6 * normalize((text - text.mean(dim=0)) @ whiten)
for _ in range(5 + 1):  # the last time only for the labels
    E, answers = max(E0, evenness(s.softmax(dim=1), b)), s.argmax(dim=1)
    tilt, kappa = log_tilt(s, 0.7, E**2, b), (1 - rho) * (1 - E) / (E * C)
    q = (0.7 * s + tilt).softmax(dim=1)  # Eq. 3
    v, rho = votes(q)
    s = z + 25 * trust * held_out_cosines(u, b * q, anchors, kappa) + v  # Eq. 4

sums, sizes = anchors + (b * q).T @ u, (b * q).sum(dim=0)
lengths = (sums.square().sum(dim=1) + kappa * sizes**2).sqrt() + 0.1
print(f"After {n} images of {C} classes, the trust is {trust:.2f}.")

# %% [markdown]
# **Step 4: score a new image.** It gets its cosine $h_c$ to each prototype. A class that has not come yet has no prototype to speak of, and
# would lose to any seen class that looks a little like it. So a class with $n_c$ images must clear a **bar**, which rises to 0.17. The text
# favours the same classes on this image as on the others, so we add most of the tilt too:
#
# $$s_c = z_c + w \Big(h_c - 0.17\, \frac{n_c}{n_c + 3}\Big) + 0.8\, r \log t_c \tag{5}$$
#
# Class means with a shared covariance come from Gaussian discriminant analysis, which the methods DOTA and ADAPT (2025) brought to test-time adaptation.

# %%
new = stream.features[order[n], 0].double()
text_logits = stream.logit_scale * text @ new
h = (sums @ normalize((new - m) @ whiten, dim=0) + kappa * sizes) / lengths
scores = text_logits + trust * (25 * (h - 0.17 * sizes / (sizes + 3)) + 0.8 * tilt)

# %% [markdown]
# **Step 5: a prior that follows the stream.** A **prior** $\pi$ is how likely each class is *before* we look at the image. In a video the last class will
# probably come again, and in one person's photos most classes never come. Nobody tells us which kind of stream this is. So four **experts** each propose a prior:
#
# | Expert | Believes that | Its prior |
# |---|---|---|
# | even | the stream is shuffled | $1 / C$ |
# | sticky, and very sticky | the last class comes again, with a chance $k$ of 0.7 or 0.95 | $(1 - k) / C$, plus $k$ times its last posterior |
# | recent | only some classes come | the mean of its last 128 posteriors |
#
# Let $p = \operatorname{softmax}(\mathbf s)$. Bayes' rule gives each expert's **posterior**, its belief *after* the image:
#
# $$\text{posterior}_c = \frac{\pi_c\, p_c}{\text{evidence}} \qquad \text{evidence} = \sum_c \pi_c\, p_c \tag{6}$$
#
# The **evidence** says how well that expert foresaw the image. Its **standing** is the sum of the logarithms of its evidence so far, and a softmax of the
# standings weighs the four posteriors. This is the forward step of a hidden Markov model.
#
# A biased text makes some classes look common, and an uneven prior would deepen that bias. So every expert but the even one starts 8 behind, which is the most that
# any can be, and pays a **toll** of 0.3 for each image. And one that has overruled more than 55% of the last 128 images is **barred**: it goes to the back.
# Otherwise a text that gave every image a little of one class would look like an endless run of it.
#
# **By hand.** There are two invented classes. The last posterior was (0.9, 0.1), and the new image leans the other way: $p = (0.4, 0.6)$. The sticky
# expert's prior is $0.15 + 0.7 \times (0.9, 0.1) = (0.78, 0.22)$. Its evidence is $0.312 + 0.132 = 0.444$, so its posterior is (0.703, 0.297): it
# overrules the image. But the even expert's evidence is 0.5, so the sticky one loses standing, and will count for less next time.


# %%
def bayes(priors: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    """Priors (experts, C) and probabilities (C,) -> posteriors (experts, C) and evidence."""
    evidence = priors @ p
    return priors * p / evidence[:, None], evidence


k = torch.tensor([[0], [0.7]])  # the even expert is one with no stickiness
posteriors, evidence = bayes((1 - k) / 2 + k * torch.tensor([0.9, 0.1]), torch.tensor([0.4, 0.6]))
assert torch.allclose(evidence, torch.tensor([0.5, 0.444])) and abs(posteriors[1, 0] - 0.703) < 1e-3
posteriors

# %% [markdown]
# Now on our image. The experts' state depends on every image so far, so we take it from the library, after it has seen the same ones.
# A likely stray should not decide between the experts, so its belonging scales the change in their standing.

# %%
method = tta_lib.make_method("sure-plus", text, stream.logit_scale)
for feature in f:
    method.step(feature[None])

posteriors, evidence = bayes(method.prior.proposals(), scores.softmax(dim=0))
belonging, tolls = torch.sigmoid(text_logits.max() - good + 4.5), torch.tensor([0, 0.3, 0.3, 0.3])
standing = method.prior.standing + belonging * (evidence.log() - tolls)
overruled = method.prior.overruled.clone()  # (128, experts)
overruled[n % 128] = posteriors.argmax(dim=1) != scores.argmax()
standing[overruled.sum(dim=0) > 0.55 * min(n + 1, 128)] = -math.inf
weights = (standing - standing.max()).clamp(min=-8).softmax(dim=0)
posterior = weights @ posteriors
pd.Series(weights, ["even", "sticky", "very sticky", "recent"]).round(3).to_frame("weight")

# %% [markdown]
# **Step 6: limit the harm.** Suppose that the text gives most images one name, and the rest another. That may be one class with a few mistakes, or one class that is
# mostly misnamed. Without labels nothing tells them apart, so we bound the cost of a wrong guess. The **allowance** $A$ is how many of the $n$ images may be
# taken from any one class of the text's. Past it, the text's answer stands. It widens only if the set is large and its answers hold many classes, $K$ in effect:
#
# $$A = \lfloor 0.08\, n \rfloor \max\big(1,\, \min(K / 2,\; n / 70)\big) \qquad K = n^2 \Big/ \sum_c n_c^2 \tag{7}$$
#
# **By hand.** With 100 answers of one class, 8 may be taken, so at most 8 points can be lost. With 100 answers of each of ten, $K = 10$ and $A = 80 \times 5$.

# %%
assert restraint.allowed(torch.tensor([100]), 0.08) == 8
assert restraint.allowed(torch.tensor([100] * 10), 0.08) == 400

# %% [markdown]
# **Step 7: say how sure we are.** Images that look alike are often wrong together, so the posterior is surer than it is right. The text's own probability
# for the answer $y$ is too modest, as it ignores all that we have learnt. We report a mean of the two:
#
# $$\text{confidence} = a\, \text{posterior}_y + (1 - a) \operatorname{softmax}(\mathbf z)_y \tag{8}$$
#
# The share $a$ grows with the images for each class. But where the text knows nothing, clean groups get random names. So $a$ also needs **likeness**: the
# mean cosine between a centred image and the centred text of its answer, which is near 0 there.

# %%
likeness = torch.cosine_similarity(f - f.mean(dim=0), (text - text.mean(dim=0))[answers]).mean()
a = min(0.62, 0.38 + 0.003 * n / C) * (likeness / 0.15).clamp(0, 1) ** 2
answer, plain = posterior.argmax(), text_logits.softmax(dim=0)
confidence = a * posterior[answer] + (1 - a) * plain[answer]

theirs = method.step(new[None]).softmax(dim=0)
agrees = theirs.argmax() == answer and abs(theirs.max() - confidence) < 1e-3
assert n < 16 or agrees or torch.allclose(theirs, plain)  # the last, past the allowance
print(f"The answer is {stream.class_names[answer]}, with a confidence of {confidence:.2f}.")

# %% [markdown]
# **On the whole stream**, beside SURE, StatA and TDA (Training-free Dynamic Adapter; Karmanov et al., 2024), a strong method that keeps a cache of confident images.
# StatA looks at 128 images before it answers for them. ECE is the expected calibration error of lesson 04.

# %%
rivals = {name: name for name in ["sure", "tda", "sure-plus", *own_methods]}
rivals["stata"] = ("stata", {"batch": 128})
run = tta_lib.compare(stream, {"zero-shot": "zero-shot"} | rivals, orders=orders, seed=seed)
on_stream = run.results()
show_table(on_stream)
lesson.table(on_stream, "06_sure_plus")
print(
    f"On this stream sure-plus gains {run.gain('sure-plus')} points on zero-shot, and {run.gain('sure-plus', 'tda')} on TDA."
)

# %% [markdown]
# Does each rule earn its place? [The manual](../docs/our-methods.md#what-each-rule-is-worth) takes them away one at a time, on every kind of stream.
#
# **Streams as they really come.** Benchmarks shuffle their images and hold every class. A camera roll or a video does neither. So we draw other streams
# from the same images. In `bursts` they come in runs of four of a class, on average. `sorted` goes class by class, and `few-classes` has a tenth of the classes. No method is
# told which it is. StatA was made for such streams.

# %%
tables = [on_stream.query("method != 'zero-shot'")]
for kind in ["bursts", "sorted", "few-classes"]:
    tables.append(tta_lib.compare(stream, rivals, orders=orders, seed=seed, stream=kind).results())
by_stream = pd.concat(tables)
lesson.table(by_stream, "06_streams")

figure = charts.gains_by_stream(by_stream)
lesson.figure(figure, "06_streams", stream, f"Orders: {orders}. Intervals are paired, at 95%.")

# %% [markdown]
# **What to notice.** `sure-plus` has one setting for all of these. With few classes the stream is short, and much depends on which classes were
# drawn, which a single order cannot show. [The manual](../docs/our-methods.md#kinds-of-stream) has the same picture with more orders and data, and with strays and a change of domain too.
# The method refines the groups that the text found: it cannot rescue a class that the text has wholly wrong.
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
# $$\hat p = \sum_i \operatorname{softmax}_i(\boldsymbol\theta \cdot \boldsymbol\phi_i)\, p_i \tag{9}$$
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
# We compare it with entropy selection (lesson 01).

# %%
methods = ["zero-shot", "entropy", "mta", "rta-plus", *own_methods]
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
for row in on_views.query("method == 'rta-plus'").itertuples():
    print(f"On {row.dataset}, {meaning(row)}")

# %% [markdown]
# **What to notice.** A bar that crosses zero cannot tell a method from entropy selection. The weights of `rta-plus` were
# learnt on another model, a small ImageNet classifier, and are used here unchanged. They did meet our synthetic shift, so even a gain on
# that would be on home ground.
#
# ## 4. Can we stop encoding when the answer is settled?
#
# Every view costs a pass through the image encoder, and most images are easy. So `adaptive` reads the centre view, then four more at a time, and pools them as
# `rta-plus` does. Let $\hat p_{(1)}$ and $\hat p_{(2)}$ be the two highest pooled probabilities after $n$ of the $N$ views. It stops once the best class leads by enough:
#
# $$\hat p_{(1)} - \hat p_{(2)} \ge a - b\, \frac{n - 1}{N} \tag{10}$$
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
check_prediction(guess, relaxed.views_used, name="prediction 06.2")

# %% [markdown] tags=["solution"]
# **Answer.** 33. The lead stays 0, so it stops when the right side of Eq. 10 falls to 0, at $n - 1 = 32$.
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
# **What to notice.** Up and to the left is better. See how far left the star is, and whether it has dropped below the others' bars. `adaptive`
# saves least where the model is unsure most often.
#
# The two repairs can be joined: `combined` hands the logarithm of `adaptive`'s pooled probabilities to `sure-plus`, in place of the text logits $\mathbf z$.
# [The manual](../docs/our-methods.md#combined) measures whether their gains add up.
#
# ## 5. What if we have all of the images at once?
#
# A user with a folder need not answer for the first image before seeing the last. A method that looks at all of them first, still with no labels, is called
# **transductive**. It has an easier task, so it is marked, and never ranked among the others.
#
# `collection` runs steps 1 to 3 on the whole set, adds the tilt as far as there are images for each class, and ends with steps 6 and 7, at an allowance of 5%. A set has no order, so here the
# neighbours that vote are the images that look most alike, an idea from TransCLIP (Zanella et al., 2024).
# Let $W_{ij}$ be the cosine of $\mathbf u_i$ and $\mathbf u_j$ if $j$ is among the five nearest others of $i$, and 0 if not. With $h_{ic}$ for the cosine of Eq. 4:
#
# $$s_{ic} = z_{ic} + r \Big(30\, h_{ic} + 2 \sum_j (W_{ij} + W_{ji})\, q_{jc}\Big) \tag{11}$$
#
# With the whole set in view, we can also believe a low evenness. So $\beta = 3\,(E - 0.62)$, between $-1$ and 1, and below 0.62 the tilt turns round. It then
# favours the common classes, which keeps absent ones from taking images, as the prior did on a stream.

# %%
f = stream.subset(4096, seed).features[:, 0]  # in a larger set, nobody votes
z, n = stream.logit_scale * f @ stream.text_features.T, len(f)
placed = relabelling.placed(f, stream.text_features, z, reach=6, shrinkage=1.2)  # step 1
u, b, E0 = placed.points, placed.weights[:, None], evenness(z.softmax(dim=1))
nearest = (u @ u.T).fill_diagonal_(0).clamp(min=0).topk(min(5, n))
W = torch.zeros(n, n).scatter(1, nearest.indices, nearest.values)

trust, s = b.sum() / (b.sum() + E0 * C + 30), z
for _ in range(10 + 1):
    E = max(E0, evenness(s.softmax(dim=1), b))
    tilt = log_tilt(s, 0.6, min(1, max(-1, 3 * (E - 0.62))), b)
    q, scores = b * (0.6 * s + tilt).softmax(dim=1), s + tilt / 0.6 * n / (n + C)
    h = held_out_cosines(u, q, 0.7 * placed.texts, (1 - E) / (E * C), 0.35)
    s = z + trust * (30 * h + 2 * (W + W.T) @ q)
kept = restraint.too_many(scores, z.argmax(dim=1), 0.05)  # step 6
scores[kept] = z[kept]

method = tta_lib.make_method("collection", stream.text_features, stream.logit_scale)
assert (method.score_all(f[:, None]).argmax(dim=1) == scores.argmax(dim=1)).float().mean() > 0.99

# %%
on_the_set = tta_lib.compare(
    stream, ["zero-shot", "stata", "transclip", "adapt-set", "collection"]
).results()
show_table(on_the_set)
lesson.table(on_the_set, "06_collection")

# %% [markdown]
# **What to notice.** Here StatA, too, has the whole set at once. `adapt-set` is the whole-set form of ADAPT. [The manual](../docs/our-methods.md) puts both of our methods beside their
# strongest peers, and tries them on folders of one class, two classes and more.
#
# ## Summary
#
# - Keep the evidence of images apart from the text, and trust it more as the stream grows.
# - Do not assume the kind of stream. Let several priors compete, and follow the one that foresees the images.
# - A selector needs a target that its input does not already determine, and training inputs like those that it will rank.
# - Views are the cost, so spend them on the images that need them.
#
# [← Lesson 05b](05b_is_it_our_bug.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 07 →](07_your_own_data.ipynb)
