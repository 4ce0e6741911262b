# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 04 · SURE: a graph of classes that evolves along a stream
#
# [← Lesson 03b](03b_rta_benchmarks.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 05 →](05_sure_benchmarks.ipynb)
#
# **What you will find.** On Flowers102, where its paper prints a gain of over ten points, our SURE is a little *below*
# zero-shot. None of its parts helps, and smoothing over the graph also makes it less well calibrated.
#
# ![SURE's gain on zero-shot, as its parts are added one at a time](../outputs/lessons/figures/04_ablation.png)
#
# The methods of lessons 01 to 03 treat each image alone. Semantic Uncertainty Regularization (SURE) sees the test images as a
# **stream**, one after another, and remembers them. It does two things. A confident image pulls its class's **prototype**, the vector
# that stands for the class, towards itself. And a **graph** that links similar, reliable classes smooths each prediction.
#
# We work one step by hand on four classes, repeat the paper's simulation of five, watch the graph on a real stream, and then measure
# which parts help. The model and the stream are the paper's own: CLIP ViT-B/16 on the test images of Flowers102, a dataset of 102
# kinds of flower. Brackets and bars are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
stream_bank = "sample:clip-stream"  # 2,463 flower photos, encoded by CLIP
shifted_bank = "sample:clip-flickr-small-object"  # 160 photos with 64 views each, for section 8
threshold = 0.3  # the confidence above which an image updates its class
window = 5  # L: how many recent graphs and confidences are remembered
neighbour_multiple = 3.0  # k, the number of neighbours, is this times ln(classes)
prior_count = 30000  # N at the start: how many images the text prototype counts for
prior_counts = [30, 300, 3000, 30000]  # the values of it that section 7 tries
orders = 1  # how many shuffles of the stream are averaged
stream_kind = "shuffled"  # or "sorted", or "imbalanced"
own_methods = []  # names that you have registered; they join section 6's comparison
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

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from torch import Tensor
from torch.nn.functional import normalize

import tta_lib
from tta_lib.course import GraphExplorer, check, check_prediction, show_animation, show_table
from tta_lib.methods import sure_graph
from tta_lib.report import controls, diagrams, graphs

sns.set_theme(style="whitegrid", palette="colorblind")
own_methods = [*own_methods, *(name for file in plugin for name in tta_lib.load_plugin(file))]
stream = tta_lib.load_bank(stream_bank).subset(stream_images, seed)
options = {
    "threshold": threshold,
    "window": window,
    "neighbour_multiple": neighbour_multiple,
    "prior_count": prior_count,
}

# %% [markdown]
# **First, a check on ourselves.** With no adaptation we should get the accuracy that the paper prints for plain CLIP. If we did not, nothing
# below could be trusted. [Lesson 05b](05b_is_it_our_bug.ipynb) takes such checks further.

# %%
table = controls.beside_printed([tta_lib.compare(stream, ["zero-shot"])])
show_table(table)
lesson.table(table, "04_plain_model")

# %%
figure = diagrams.sure_diagram()
lesson.figure(
    figure, "sure_diagram", "A diagram, not a result. The heavy boxes are what SURE remembers."
)

# %% [markdown]
# ## 1. How is the graph built?
#
# Its nodes are classes. The edge between classes $j$ and $k$ starts as the **similarity** $S$ of their prototypes $\mathbf t_j$ and
# $\mathbf t_k$. No class is linked to itself:
#
# $$S_{jk} = \cos(\mathbf t_j, \mathbf t_k), \quad S_{jj} = 0 \tag{SURE 3}$$
#
# **By hand**, with four invented prototypes. Fox and dog give $0.8 \cdot 0.6 + 0.6 \cdot 0.8 = 0.96$.

# %%
toy_names = ["cat", "fox", "dog", "car"]
toy_prototypes = torch.tensor([[1, 0, 0], [0.8, 0.6, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])

S = (toy_prototypes @ toy_prototypes.T).fill_diagonal_(0)
assert abs(S[1, 2] - 0.96) < 1e-6 and torch.allclose(S, sure_graph.similarity(toy_prototypes))
S

# %% [markdown]
# Each class $j$ keeps a list $\mathcal Q_j$ of the confidences of the last $L$ images that updated it. Their mean is $\mu_j$ and their
# standard deviation is $\sigma_j$:
#
# $$\mu_j = \operatorname{mean}(\mathcal Q_j), \quad \sigma_j = \operatorname{std}(\mathcal Q_j) \tag{SURE 13}$$
#
# The class's **reliability** $R_j$ is high if they are high and steady. It reaches 0 at a deviation of $\sigma_{\max} = 0.5$:
#
# $$R_j = \mu_j \left(1 - \sigma_j / \sigma_{\max}\right) \tag{SURE 4}$$
#
# A class that has seen nothing starts at $\mu = 1$ and $\sigma = 0$, and so is fully reliable.
#
# ### Exercise 04.1 · Implement
#
# Write Eq. 4 for any $\sigma_{\max}$, and keep its result from 0 to 1.


# %%
def class_reliability(mean: Tensor, deviation: Tensor, sigma_max: float) -> Tensor:
    """The mean and deviation (classes,) of recent confidences -> R (classes,)."""
    return torch.clamp(mean - mean * deviation / sigma_max, 0, 1)  # SOLUTION


check("reliability", class_reliability)

# %% [markdown]
# **By hand.** Only fox has been seen, at 0.65 and 0.85. So $\mu = 0.75$, $\sigma = 0.1$, and
# $R = 0.75 \cdot (1 - 0.2) = 0.6$.

# %%
seen_by_fox = torch.tensor([0.65, 0.85])
mu, sigma = torch.ones(4), torch.zeros(4)
mu[1], sigma[1] = seen_by_fox.mean(), seen_by_fox.std(correction=0)

R = mu * (1 - sigma / 0.5)
assert abs(R[1] - 0.6) < 1e-6 and torch.allclose(R, sure_graph.reliability(mu, sigma))
R

# %% [markdown]
# An edge's **weight** $W$ is its similarity, weakened by the reliability of both of its ends:
#
# $$W_{jk} = S_{jk}\, R_j R_k \tag{SURE 5, 6}$$
#
# Each class $j$ then keeps only its few heaviest edges, which lead to its **neighbours** $\mathcal T_j$. It scales them to sum to one. That
# gives the **adjacency** matrix $A$, which is 0 for any other $k$:
#
# $$A_{jk} = \frac{W_{jk}}{\sum_{i \in \mathcal T_j} W_{ji}}, \quad k \in \mathcal T_j \tag{SURE 7}$$
#
# ### Exercise 04.2 · Implement
#
# Write Eq. 7. The paper does not say what happens to a row with no weight at all; leave it at 0.


# %%
def normalised_edges(weights: Tensor, neighbours: Tensor) -> Tensor:
    """W (classes, classes), and a boolean mask of the same shape for the sets T -> A."""
    return torch.nn.functional.normalize(weights * neighbours, p=1, dim=1)  # SOLUTION


check("adjacency", normalised_edges)

# %% [markdown]
# **By hand**, with two neighbours each. Cat's edge to fox falls to $0.8 \cdot 0.6 = 0.48$, below its 0.6 to dog. Its row
# of $A$ is $0.48 / 1.08 = 0.444$ and $0.556$.


# %%
def build_graph(S: Tensor, R: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Eqs. 5 to 7, with `count` neighbours -> W, the mask T and A, each (classes, classes)."""
    W = S * R[:, None] * R
    heaviest = W.clone().fill_diagonal_(-1).argsort(dim=1, descending=True, stable=True)[:, :count]
    T = torch.zeros_like(W, dtype=torch.bool).scatter(1, heaviest, True)
    return W, T, W * T / (W * T).sum(dim=1, keepdim=True)


W, T, A = build_graph(S, R, 2)
assert torch.allclose(A[0], torch.tensor([0, 0.444, 0.556, 0]), atol=1e-3)
assert torch.allclose(A, sure_graph.adjacency(W, sure_graph.top_neighbours(W, 2)))

# %%
steps = {
    "S: similarity": S,
    "reliability of both ends": R[:, None] * R,
    "W: their product": W,
    "A: top 2, scaled": A,
}
figure, axes = plt.subplots(1, 4, figsize=(12, 3.2), layout="constrained")
for ax, (title, matrix) in zip(axes, steps.items(), strict=True):
    sns.heatmap(
        pd.DataFrame(matrix, toy_names, toy_names),
        vmin=0,
        vmax=1,
        cmap="Blues",
        annot=True,
        fmt=".2f",
        cbar=False,
        ax=ax,
    ).set_title(title)
lesson.figure(
    figure,
    "04_four_classes",
    "An invented example of 4 classes: no backbone and no images. Rows send, columns receive.",
)

# %% [markdown]
# **What to notice.** $R_j$ multiplies all of row $j$, so it cancels in Eq. 7. However unreliable fox becomes,
# short of zero, its own row of $A$ stays the same. Only the *neighbour's* reliability matters.

# %%
_, _, with_fox_doubted = build_graph(S, torch.tensor([1, 0.01, 1, 1]), 2)
assert torch.allclose(with_fox_doubted[1], A[1])

# %% [markdown]
# ## 2. How does the graph change a prediction?
#
# The graph changes as images pass. At step $\ell$, SURE uses the mean $\bar A$ of the last $L$ graphs:
#
# $$\bar A = \frac1L \sum_{i=0}^{L-1} A^{(\ell - i)} \tag{SURE 8}$$
#
# Let $p(j)$ be the model's probability for class $j$, as in lesson 00. Each class $i$ hears a weighted mean of its neighbours' probabilities:
#
# $$p_\text{graph}(i) = \frac{\sum_{j \in \mathcal T_i} \bar A_{ji}\, p(j)}{\sum_{j \in \mathcal T_i} \bar A_{ji}} \tag{SURE 9}$$
#
# It adds that to its own probability. Scaled to sum to one over all classes $m$, the result is the **posterior** $\hat p$:
#
# $$\hat p(i) = \frac{p(i) + p_\text{graph}(i)}{\sum_m p(m) + p_\text{graph}(m)} \tag{SURE 10}$$
#
# The answer $y^*$ is the class with the highest posterior (Eq. 11). Eq. 9 sums over $i$'s own neighbours, but with the weights of edges *into*
# $i$. Read literally, only two classes that are each other's neighbours hear each other. That is our default; the option
# `edges="incoming"` counts every edge into $i$.
#
# **By hand.** Take $p = (0.5, 0.1, 0.3, 0.1)$. Cat hears fox and dog:
# $(0.455 \cdot 0.1 + 0.510 \cdot 0.3) / 0.965 = 0.206$. No edge leads into car, so it hears nothing. The
# messages sum to 0.903, so cat's posterior is $0.706 / 1.903 = 0.371$.


# %%
def propagate(p: Tensor, A: Tensor, T: Tensor) -> tuple[Tensor, Tensor]:
    """Eqs. 9 and 10. p (classes,) -> p_graph and the posterior, both (classes,)."""
    into = A.T * T  # into[i, j]: the edge from j to i, if j is a neighbour of i
    p_graph = (into @ p / into.sum(dim=1)).nan_to_num()  # 0 for a class that hears nothing
    return p_graph, (p + p_graph) / (p + p_graph).sum()


p = torch.tensor([0.5, 0.1, 0.3, 0.1])
p_graph, posterior = propagate(p, A, T)
assert abs(posterior[0] - 0.371) < 1e-3 and torch.allclose(p_graph, sure_graph.propagate(p, A, T))
pd.DataFrame({"p": p, "p_graph": p_graph, "posterior": posterior}, index=toy_names).round(3)

# %% [markdown]
# **What to notice.** A class never hears itself, so the favourite gives more than it gets. Even a prediction that was completely sure comes
# out doubtful:

# %%
_, posterior = propagate(torch.tensor([1.0, 0, 0, 0]), A, T)
posterior

# %% [markdown]
# On a real graph, Eq. 9's denominator makes that worse. It turns a sum into a mean, so every class that hears the favourite gets a large share of it,
# and together they can get more than there was. Without the denominator, a class hands out at most the probability that it has, since its
# row of $A$ sums to one. The paper prints the denominator, so it is our default; the option `denominator=False` leaves it out.
# Here is how much probability each flower would hand out, if the model were sure of it.

# %%
text, C = stream.text_features, len(stream.class_names)
k = max(1, min(C - 1, round(neighbour_multiple * math.log(C))))
_, real_T, real_A = build_graph((text @ text.T).clamp(min=0).fill_diagonal_(0), torch.ones(C), k)
into = real_A.T * real_T
handed_out = {"as printed": normalize(into, p=1).sum(dim=0), "no denominator": into.sum(dim=0)}

agreed = sure_graph.propagate(torch.eye(C)[0], real_A, real_T, denominator=False).sum()
assert torch.allclose(agreed, handed_out["no denominator"][0])
pd.DataFrame(handed_out).agg(["min", "mean", "max"]).astype(float).round(2)

# %% [markdown]
# ### Exercise 04.3 · Break it and explain
#
# Can the graph overturn an answer? Give four probabilities for cat, fox, dog and car whose winner is no longer
# the winner after Eq. 10. Then explain which classes the graph puts at a disadvantage.

# %%
fragile = [0.25, 0.2, 0.25, 0.3]  # SOLUTION

check("overturned", fragile, A, T)

# %% [markdown] tags=["solution"]
# **Answer.** Isolated ones. Cat, fox and dog add each other's probability to their own, and car hears nothing. So
# a class in a cluster of similar names can beat a class that was more probable, whatever the image shows.

# %% [markdown]
# ### Exercise 04.4 · Predict, then run
#
# A task has only two classes, each the other's neighbour. The model gives the first a probability of 0.9. What is
# its posterior?

# %%
guess = 0.5  # SOLUTION

each_other = torch.tensor([[0.0, 1], [1, 0]])
_, posterior = propagate(torch.tensor([0.9, 0.1]), each_other, each_other > 0)
check_prediction(guess, posterior[0], name="prediction 04.4")

# %% [markdown] tags=["solution"]
# **Answer.** One half, for any input. Eq. 9 gives each class exactly the other's probability, so both sums in Eq. 10 are the
# same, and the two tie whatever the image shows. On a task of two classes SURE as printed can only guess, so there the library
# leaves the graph out. Such a pair can also form in a larger graph, when two classes have no other mutual neighbour. Try an equation
# on its smallest case before you trust it.

# %% [markdown]
# ## 3. How does the graph learn?
#
# If the answer's posterior $\hat p(y^*)$ exceeds a threshold, it joins that class's list $\mathcal Q$. The class's prototype $\mathbf t$ also moves
# towards the image's feature $\mathbf f$, as if it were the mean of $N$ earlier images. Norm scales a vector to length 1, and $N$ then rises by one:
#
# $$\mathbf t \leftarrow \operatorname{Norm}\left(\frac{N \mathbf t + \mathbf f}{N + 1}\right) \tag{SURE 2, 12}$$
#
# **By hand.** Give the prototype $(1, 0)$ the image $(0, 1)$. With $N = 3$ it turns to $(3, 1) / \sqrt{10}$. The paper starts at
# $N = 30000$, though no image has been seen, and there it hardly turns at all.

# %%
t, f = torch.tensor([1.0, 0]), torch.tensor([0, 1.0])
turned = {N: normalize((N * t + f) / (N + 1), dim=0) for N in (3, 30000)}
assert torch.allclose(turned[3], torch.tensor([3, 1]) / 10**0.5)
turned

# %% [markdown]
# That is all of SURE. Here is the paper's Algorithm 1, on the first 40 images of a real, shuffled stream. The library patches its graph where
# we rebuild it, and must give the same posterior at every step.

# %%
order = tta_lib.evaluate.stream_order(len(stream), seed)
prototypes = normalize(stream.text_features.double())
counts, reliability = torch.full([C], prior_count), torch.ones(C).double()
confidences, recent_graphs = [[] for _ in range(C)], []
method = tta_lib.make_method("sure", prototypes, stream.logit_scale, **options)

for f in normalize(stream.features[order[:40], 0].double()):
    similarity = (prototypes @ prototypes.T).clamp(min=0).fill_diagonal_(0)  # Eq. 3
    _, neighbours, adjacency = build_graph(similarity, reliability, k)  # Eqs. 5 to 7
    recent_graphs = [*recent_graphs, adjacency][-window:]
    p = (stream.logit_scale * prototypes @ f).softmax(dim=0)  # Eq. 1
    _, posterior = propagate(p, torch.stack(recent_graphs).mean(dim=0), neighbours)  # Eqs. 8 to 10
    assert torch.allclose(posterior, method.step(f[None]), atol=1e-4)
    y = method.trace.label  # Eq. 11. We take the library's, as rounding has to break a tie
    assert posterior[y] > posterior.max() - 1e-9
    if posterior[y] > threshold:
        prototypes[y] = normalize(counts[y] * prototypes[y] + f, dim=0)  # Eq. 12
        counts[y] += 1
        confidences[y].append(posterior[y])
        Q = torch.stack(confidences[y][-window:])
        reliability[y] = Q.mean() * (1 - Q.std(correction=0) / 0.5)  # Eqs. 13 and 4

# %% [markdown]
# ## 4. What does the paper's simulation show?
#
# The paper's Figure 4 simulates a "micro-universe" of five classes, in which an erratic one, television, is silenced. It gives no recipe, so
# this one is ours. The cosines are **quoted** constants, from CLIP ViT-B/16's prototypes. The confidences are **synthetic**: high and steady for
# carton, middling for the cats, and erratic for television.

# %%
universe = ["tabby", "tiger cat", "Egyptian cat", "television", "carton"]
cosines = torch.tensor(
    [
        [1.000, 0.856, 0.790, 0.769, 0.748],
        [0.856, 1.000, 0.850, 0.699, 0.675],
        [0.790, 0.850, 1.000, 0.664, 0.626],
        [0.769, 0.699, 0.664, 1.000, 0.810],
        [0.748, 0.675, 0.626, 0.810, 1.000],
    ]
)
low, high = torch.tensor([(0.6, 0.85)] * 3 + [(0.3, 1.0), (0.9, 0.98)]).T
Q = low + (high - low) * torch.rand(window, 5, generator=torch.Generator().manual_seed(seed))
simulated = {"start": torch.ones(5), "end": Q.mean(dim=0) * (1 - Q.std(dim=0, correction=0) / 0.5)}
pd.DataFrame(simulated, universe).round(2)  # each class's reliability

# %% [markdown]
# The paper calls its picture the adjacency matrix, but it has a diagonal, which $A$ never does. It appears to be
# $W$ with the diagonal kept, so we draw that, and $A$ beside it.

# %%
figure, axes = plt.subplots(
    2, 2, figsize=(9.5, 7.5), sharex=True, sharey=True, layout="constrained"
)
for row, (moment, scores) in zip(axes, simulated.items(), strict=True):
    weights, _, adjacency = build_graph(cosines, scores, 4)
    for ax, (title, matrix) in zip(
        row, {"W with its diagonal": weights, "A": adjacency}.items(), strict=True
    ):
        sns.heatmap(
            pd.DataFrame(matrix, universe, universe),
            vmin=0,
            vmax=1,
            cmap="Blues",
            annot=True,
            fmt=".2f",
            cbar=False,
            ax=ax,
        ).set_title(f"{title}, at the {moment}")
lesson.figure(
    figure,
    "sure_figure04",
    f"Synthetic: {window} simulated confidences for each class, and no images. Cosines quoted from CLIP ViT-B/16.",
)

# %% [markdown]
# **What we saw.** $W$ makes television look silent. But Eq. 9 uses $A$, where television's row still sums to one: it *receives* less, and *sends* at
# full strength. The simulation shows how the formulas behave. It is no evidence about real images.
#
# ## 5. What happens on a real stream?
#
# We run the whole stream through the library's SURE. After each step, its `trace` says what it saw and did.

# %%
method = tta_lib.make_method("sure", stream.text_features, stream.logit_scale, **options)
snapshots, log = {"before any image": method.graph()}, []
for seen, row in enumerate(order, 1):
    posterior = method.step(stream.features[row])
    raw = method.trace.raw  # Eq. 1, before the graph
    names = [
        stream.class_names[index]
        for index in (stream.labels[row], raw.argmax(), posterior.argmax())
    ]
    log.append([*names, float(raw.max()), float(posterior.max()), method.trace.updated])
    if seen in (len(stream) // 10, len(stream)):
        snapshots[f"after {seen:,} images"] = method.graph()
trace = pd.DataFrame(
    log, columns=["true class", "raw answer", "answer", "p", "posterior", "updated"]
)
trace.head(8).round(3)

# %% [markdown]
# Here is the class that was updated most, with its nearest neighbours.

# %%
busiest = int(torch.tensor(method.counts).argmax())
circle = graphs.nearest_classes(snapshots["before any image"], busiest)

figure = graphs.networks(
    snapshots, stream.class_names, circle, "A corner of SURE's graph as the stream passes"
)
lesson.figure(
    figure,
    "04_real_graph",
    stream,
    "A wider arrow is a heavier edge of A. Edges to other classes are not drawn.",
)

# %% [markdown]
# **What we saw.** An untouched class has $R = 1$, and any doubt in an update takes it below that. So the graph comes to favour the classes about
# which it knows *least*. And what does the graph do to confidence?

# %%
degrees = torch.rad2deg(2 * torch.asin((method.prototypes - method.text_features).norm(dim=1) / 2))
print(
    f"{trace.updated.sum()} of {len(trace)} images updated a prototype. None turned by over {degrees.max():.2f} degrees."
)
print(f"The graph changed {(trace.answer != trace['raw answer']).sum()} answers.")

tops = trace[["p", "posterior"]].set_axis(["before the graph (Eq. 1)", "after it (Eq. 10)"], axis=1)
grid = sns.displot(tops, bins=20, binrange=(0, 1), element="step", height=3.8, aspect=1.8)
grid.refline(x=threshold).set(
    xlabel="confidence; the dashed line is the threshold", ylabel="images"
)
lesson.figure(grid, "04_confidence", stream)

# %% [markdown]
# **What we saw.** The prototypes barely move, and the graph lowers confidence a little and changes few answers.
#
# Here is the graph around the latest image's class, and what it did to that image's probabilities. It includes the class that gained most.
# In a running notebook this is an explorer.

# %%
explorer = GraphExplorer(stream, seed, **options)
explorer.show()

# %% [markdown]
# Here is the same as an animation for slides, with the same settings.

# %%
gif = explorer.animation()
show_animation(gif, "The class that is updated most and its neighbours, as the stream passes")
lesson.save({"figures/04_graph_evolution.gif": gif})

# %% [markdown]
# ## 6. Which parts help?
#
# Since the graph moves confidence, we measure calibration as well as accuracy. A model is **calibrated** if, of its answers with confidence 0.8, 80%
# are right. The **expected calibration error (ECE)** sorts the $n$ images into 15 bins $B_m$ by confidence. It averages the gap between each
# bin's accuracy and its mean confidence, so lower is better:
#
# $$\text{ECE} = \sum_m \frac{|B_m|}{n} \left|\operatorname{acc}(B_m) - \operatorname{conf}(B_m)\right| \tag{SURE 14}$$
#
# **By hand.** Two images at 0.9, one of them right, and two at 0.5, both right: $0.5 \cdot 0.4 + 0.5 \cdot 0.5 = 45\%$.

# %%
answers = pd.DataFrame({"confidence": [0.9, 0.9, 0.5, 0.5], "right": [1, 0, 1, 1]})
bins = answers.groupby((15 * answers.confidence).map(math.ceil))
ece = 100 * (bins.size() / len(answers) * (bins.right.mean() - bins.confidence.mean()).abs()).sum()

assert abs(ece - 45) < 1e-6
assert abs(ece - tta_lib.evaluate.calibration_error(answers.confidence, answers.right).value) < 1e-6

# %% [markdown]
# An **ablation** adds or removes one part at a time. The paper's Table 4 starts from **ProtoOnly**, which updates prototypes and has no graph. It does
# not say what the graph does before propagation, Eqs. 9 and 10, is added. In our reading it then decides the updates, while the raw prediction is the
# answer. The last two rows are the other readings of Eq. 9.

# %%
variants = {
    "ProtoOnly": {"graph": False},
    "with the graph": {"reliability": False, "propagate": False},
    "and reliability": {"propagate": False},
    "and propagation (SURE)": {},
    "SURE, incoming edges": {"edges": "incoming"},
    "SURE, no denominator": {"denominator": False},
}
methods = {name: name for name in ["zero-shot", *own_methods]}
methods |= {name: ("sure", options | changes) for name, changes in variants.items()}
ablation = tta_lib.compare(stream, methods, orders=orders, seed=seed, stream=stream_kind).results()
show_table(ablation)
lesson.table(ablation, "04_ablation")

# %%
grid = sns.FacetGrid(ablation, height=3.6, aspect=2.2)
grid.map(plt.hlines, "method", "gain_low", "gain_high").map(sns.scatterplot, "gain", "method", s=80)
grid.refline(x=0).set(xlabel="gain on zero-shot, points", ylabel="")
lesson.figure(
    grid, "04_ablation", stream, f"Orders averaged: {orders}. Bars are paired 95% intervals."
)

# %% [markdown]
# **What we saw.** On this very stream the paper reports a gain of 10.8 points (quoted). No row here comes near that. SURE as printed is a little below
# zero-shot, and less well calibrated. Leaving out the denominator removes some of that loss, and brings no such gain. Lesson 05 tries other streams.
#
# ## 7. Would it help to let the prototypes move?
#
# A smaller starting count $N$ lets them. This sweep explains a behaviour. Do not pick a setting from it, as these are test images.

# %%
tried = {str(count): ("sure", options | {"prior_count": count}) for count in prior_counts}
sweep = tta_lib.compare(stream, tried, orders=1, seed=seed, stream=stream_kind).results()
sweep = sweep.assign(prior_count=sweep.method.astype(float), method="SURE")
lesson.table(sweep, "04_prior_count")

grid = sns.relplot(sweep, x="prior_count", y="gain", kind="line", marker="o", height=3.8, aspect=2)
grid.ax.fill_between(sweep.prior_count, sweep.gain_low, sweep.gain_high, alpha=0.15)
grid.refline(y=0).set(xscale="log", xlabel="starting count N", ylabel="gain on zero-shot, points")
lesson.figure(grid, "04_prior_count", stream, "One order. The band is a paired 95% interval.")

# %% [markdown]
# Why does free movement hurt so much? Compare how close an image is to its *own* class's prototype with how close it is to images of *other* classes.

# %%
some = stream.subset(1000, seed)
centres = some.features[:, 0]
to_own_text = (centres * some.text_features[some.labels]).sum(dim=1).mean()
to_other_images = (centres @ centres.T)[some.labels[:, None] != some.labels].mean()

print(f"Mean cosines on {len(some)} images of {some.name} ({some.backbone}):")
print(
    f"  {to_own_text:.2f} to the right prototype, and {to_other_images:.2f} to images of other classes"
)

# %% [markdown]
# **What we saw.** Any two images are far closer to each other than either is to its text. That is called the **modality gap**. So the first prototype to
# drift towards the images attracts all of them, whatever their class.
#
# ## 8. Could the reported gain come from somewhere else?
#
# The paper says that SURE uses no random crops. Yet its gain on ImageNet-A, a set of hard photos, is of the size that **pooling** gives: averaging an
# image's most confident views, as in lesson 01. So we offer `views="pooled"`, beside the control that must go with it, which is pooling alone.
#
# Two of SURE's rivals face the same choice. They are TDA (Training-free Dynamic Adapter; Karmanov et al., 2024) and DPE (Dual Prototype Evolving; Zhang
# et al., 2024), which both keep a cache of confident images. Their authors pool on ImageNet's variants and use one view elsewhere, so they appear both ways.

# %%
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)
methods = {
    "SURE, centre view": ("sure", options),
    "pooling alone": ("sure", options | {"views": "pooled", "update": False, "graph": False}),
    "SURE, pooled": ("sure", options | {"views": "pooled"}),
}
for name in ("tda", "dpe"):
    methods |= {f"{name.upper()}, {kind}": (name, {"views": kind}) for kind in ("centre", "pooled")}
pooling = tta_lib.compare(shifted, methods, orders=1, seed=seed).results()
show_table(pooling)
lesson.table(pooling, "04_pooling")

# %% [markdown]
# **What to notice.** Only the difference between "SURE, pooled" and the row above it can be credited to SURE.
#
# ## Summary
#
# - The graph is a sparse table of which prototypes are alike. A class's own reliability cancels out of it.
# - Propagation hands the favourite's probability to its neighbours. That lowers confidence, and so changes both
#   calibration and which images pass the threshold.
# - The starting count decides whether prototypes move at all. Because of the modality gap, moving far is not safe.
#
# [← Lesson 03b](03b_rta_benchmarks.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 05 →](05_sure_benchmarks.ipynb)
