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
# RTA treats each image alone. SURE sees the test images as a **stream** and remembers: confident images pull
# their class's prototype towards them, and a graph of similar, reliable classes smooths each prediction.
#
# We work one step by hand on four classes, repeat the paper's five-class simulation, watch the graph on a real
# stream, and then measure which parts help. Brackets and bars are 95% intervals. A pocket backbone is not CLIP.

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
orders = None  # shuffles of each stream
stream_kind = "shuffled"  # or sorted, or imbalanced
threshold = 0.3
window = 5
neighbour_multiple = 3.0  # k is this times ln C
prior_count = 30000
prior_counts = None  # for the sweep

# %%
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tta_lib.course import GraphExplorer, check, check_prediction
from tta_lib.evaluate import calibration_error, method_for, stream_order
from tta_lib.evaluate.runner import walk
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods import sure, sure_graph
from tta_lib.report import charts, diagrams, graphs, tables

lesson = open_lesson(globals())
settings = lesson.settings
options = {
    name: getattr(settings, name)
    for name in ("threshold", "window", "neighbour_multiple", "prior_count")
}

# %%
lesson.figure(
    diagrams.sure_diagram(),
    "sure_diagram",
    "A diagram, not a result. The heavy boxes are what SURE remembers.",
)

# %% [markdown]
# ## 1. How is the graph built?
#
# Its nodes are classes. An edge starts as the **similarity** of two prototypes:
#
# $$S_{jk} = \cos(\mathbf t_j, \mathbf t_k), \qquad S_{jj} = 0 \tag{SURE 3}$$

# %%
show_source(sure_graph.similarity)

# %% [markdown]
# **By hand**, with four invented prototypes. Fox and dog give $0.8 \cdot 0.6 + 0.6 \cdot 0.8 = 0.96$.

# %%
toy_names = ["cat", "fox", "dog", "car"]
toy_prototypes = torch.tensor([[1, 0, 0], [0.8, 0.6, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])

S = sure_graph.similarity(toy_prototypes)
assert abs(S[1, 2] - 0.96) < 1e-6
S

# %% [markdown]
# Each class keeps the confidences of the last $L$ images that updated it. A class is **reliable** if they are
# high and steady. One that has seen nothing starts at $\mu = 1$, $\sigma = 0$.
#
# $$\mu_j = \operatorname{mean}(\mathcal Q_j), \qquad \sigma_j = \operatorname{std}(\mathcal Q_j) \tag{SURE 13}$$
#
# $$R_j = \mu_j \left(1 - \sigma_j / \sigma_{\max}\right), \qquad \sigma_{\max} = 0.5 \tag{SURE 4}$$

# %%
show_source(sure.confidence_statistics)

# %% [markdown]
# ### Exercise 04.1 · Implement
#
# Write Eq. 4, and keep its result from 0 to 1.


# %%
def class_reliability(mean: Tensor, deviation: Tensor, sigma_max: float) -> Tensor:
    """The mean and deviation (classes,) of recent confidences -> R (classes,)."""
    return torch.clamp(mean - mean * deviation / sigma_max, 0, 1)  # SOLUTION


check("reliability", class_reliability)

# %% tags=["solution"]
show_source(sure_graph.reliability)

# %% [markdown]
# **By hand.** Only fox has been seen, at 0.65 and 0.85. So $\mu = 0.75$, $\sigma = 0.1$, and
# $R = 0.75 \cdot (1 - 0.2) = 0.6$.

# %%
toy_mean, toy_deviation = torch.ones(4), torch.zeros(4)
toy_mean[1], toy_deviation[1] = sure.confidence_statistics(torch.tensor([0.65, 0.85]))

R = sure_graph.reliability(toy_mean, toy_deviation)
assert abs(R[1] - 0.6) < 1e-6
R

# %% [markdown]
# An edge is weakened by both of its ends. Each class then keeps its $k$ heaviest edges $\mathcal T_j$, and
# scales them to sum to one.
#
# $$W_{jk} = S_{jk}\, R_j R_k \tag{SURE 5, 6}$$
#
# $$A_{jk} = \frac{W_{jk}}{\sum_{k' \in \mathcal T_j} W_{jk'}} \text{ if } k \in \mathcal T_j, \text{ and } 0 \text{ otherwise} \tag{SURE 7}$$

# %%
show_source(sure_graph.weights, sure_graph.top_neighbours)

# %% [markdown]
# ### Exercise 04.2 · Implement
#
# Write Eq. 7. The paper does not say what happens to a row with no weight at all; leave it at 0.


# %%
def normalised_edges(weights: Tensor, neighbours: Tensor) -> Tensor:
    """W (classes, classes), and a boolean mask of the same shape for the sets T -> A."""
    return torch.nn.functional.normalize(weights * neighbours, p=1, dim=1)  # SOLUTION


check("adjacency", normalised_edges)

# %% tags=["solution"]
show_source(sure_graph.adjacency)

# %% [markdown]
# **By hand**, with $k = 2$. Cat's edge to fox falls to $0.8 \cdot 0.6 = 0.48$, below its 0.6 to dog. Its row
# of $A$ is $0.48 / 1.08 = 0.444$ and $0.556$.

# %%
W = sure_graph.weights(S, R)
T = sure_graph.top_neighbours(W, k=2)
A = sure_graph.adjacency(W, T)
assert torch.allclose(A[0], torch.tensor([0, 0.444, 0.556, 0]), atol=1e-3)

steps = {
    "S: similarity": S,
    "joint reliability": torch.outer(R, R),
    "W: their product": W,
    "A: top 2, normalised": A,
}
figure = graphs.matrices(steps, toy_names, "From similarity to the graph")
lesson.figure(
    figure,
    "04_four_classes",
    "An invented example of 4 classes: no backbone and no images. Rows send, columns receive.",
)

# %% [markdown]
# **What to notice.** $R_j$ multiplies all of row $j$, so it cancels in Eq. 7. However unreliable fox becomes,
# short of zero, its own row of $A$ stays the same. Only the *neighbour's* reliability matters.

# %%
doubted = sure_graph.weights(S, torch.tensor([1, 0.01, 1, 1]))
assert torch.allclose(
    sure_graph.adjacency(doubted, sure_graph.top_neighbours(doubted, k=2))[1], A[1]
)

# %% [markdown]
# ## 2. How does the graph change a prediction?
#
# The last $L$ graphs are averaged. Each class then takes a weighted mean of its neighbours' probabilities, and
# that is added to its own.
#
# $$\bar A = \frac1L \sum_{i=0}^{L-1} A^{(\ell - i)} \tag{SURE 8}$$
#
# $$p_\text{graph}(i) = \frac{\sum_{j \in \mathcal T_i} \bar A_{ji}\, p(j)}{\sum_{j \in \mathcal T_i} \bar A_{ji}} \tag{SURE 9}$$
#
# $$\hat p(i) = \frac{p(i) + p_\text{graph}(i)}{\sum_m p(m) + p_\text{graph}(m)}, \qquad y^* = \arg\max_i \hat p(i) \tag{SURE 10, 11}$$
#
# Eq. 9 sums over $i$'s own neighbours, but with the weights of edges *into* $i$. Read literally, only mutual
# neighbours count. That is our default; `edges="incoming"` counts every edge into $i$.

# %%
show_source(sure_graph.smooth, sure_graph.propagate, sure_graph.combine)

# %% [markdown]
# **By hand.** Take $p = (0.5, 0.1, 0.3, 0.1)$. Cat hears fox and dog:
# $(0.455 \cdot 0.1 + 0.510 \cdot 0.3) / 0.965 = 0.206$. No edge leads into car, so it hears nothing. The
# messages sum to 0.903, so cat's posterior is $0.706 / 1.903 = 0.371$.

# %%
p = torch.tensor([0.5, 0.1, 0.3, 0.1])
p_graph = sure_graph.propagate(p, sure_graph.smooth([A]), T)
posterior = sure_graph.combine(p, p_graph)

assert abs(posterior[0] - 0.371) < 1e-3
pd.DataFrame({"p": p, "p_graph": p_graph, "posterior": posterior}, index=toy_names).round(3)

# %% [markdown]
# **What to notice.** A class never hears itself, so the favourite gives more than it gets. If any class
# hears it, even a prediction that was completely sure comes out doubtful:

# %%
certain = torch.tensor([1.0, 0, 0, 0])
sure_graph.combine(certain, sure_graph.propagate(certain, A, T))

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
lopsided = torch.tensor([0.9, 0.1])
heard = sure_graph.propagate(lopsided, each_other, each_other > 0)
check_prediction(guess, sure_graph.combine(lopsided, heard)[0])

# %% [markdown] tags=["solution"]
# **Answer.** One half, for any input: each class hears exactly the other's probability, and the two sum to one.
# With two classes, SURE as printed erases the prediction. Try an equation on its smallest case before you trust
# it.

# %% [markdown]
# ## 3. How does the graph learn?
#
# If $\hat p(y^*)$ exceeds a threshold, the confidence joins the class's buffer and the prototype moves:
#
# $$\mathbf t \leftarrow \operatorname{Norm}\left(\frac{N \mathbf t + \mathbf f}{N + 1}\right), \qquad N \leftarrow N + 1 \tag{SURE 2, 12}$$

# %%
show_source(sure.update_prototype, sure.Sure.score)

# %% [markdown]
# **By hand.** Give the prototype $(1, 0)$ the image $(0, 1)$. With $N = 3$ it turns to $(3, 1) / \sqrt{10}$. The
# paper starts at $N = 30000$, a pseudo-count and not stored images, and there it hardly turns at all.

# %%
turned = {
    n: sure.update_prototype(torch.tensor([1.0, 0]), n, torch.tensor([0, 1.0])) for n in (3, 30000)
}
assert torch.allclose(turned[3], torch.tensor([3, 1]) / 10**0.5)
turned

# %% [markdown]
# ## 4. The paper's micro-universe
#
# Figure 4 of the paper simulates five classes and shows an erratic one, television, being silenced. It gives no
# recipe, so this one is ours. The cosines are **quoted** constants, from CLIP ViT-B/16's text features. The
# confidences are **synthetic**: high and steady for carton, middling for the cats, erratic for television.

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
ranges = [(0.6, 0.85)] * 3 + [(0.3, 1.0), (0.9, 0.98)]
generator = np.random.default_rng(settings.seed)
buffers = [
    torch.tensor(generator.uniform(low, high, settings.window)).float() for low, high in ranges
]
means, deviations = map(torch.stack, zip(*map(sure.confidence_statistics, buffers), strict=True))
simulated = {"start": torch.ones(5), "end": sure_graph.reliability(means, deviations)}

# %% [markdown]
# The paper calls its picture the adjacency matrix, but it has a diagonal, which $A$ never does. It appears to be
# $W$ with the diagonal kept, so we draw that, and $A$ beside it.

# %%
drawn = {}
for moment, scores in simulated.items():
    with_diagonal = sure_graph.weights(cosines, scores)
    edges = with_diagonal.clone().fill_diagonal_(0)
    neighbours = sure_graph.top_neighbours(
        edges, sure_graph.neighbour_count(5, settings.neighbour_multiple)
    )
    drawn |= {
        f"W with its diagonal, {moment}": with_diagonal,
        f"A, {moment}": sure_graph.adjacency(edges, neighbours),
    }

figure = graphs.matrices(drawn, universe, "The five-class micro-universe", columns=2)
lesson.figure(
    figure,
    "sure_figure04",
    f"Synthetic: {settings.window} simulated confidences for each class, and no images. Cosines quoted from CLIP ViT-B/16.",
)
say(
    f"Television ends with reliability {simulated['end'][3]:.2f}. Its row of W sums to {drawn['W with its diagonal, end'][3].sum():.2f}, "
    f"down from {cosines[3].sum():.2f}. Its row of A, which is what Eq. 9 uses, sums to {drawn['A, end'][3].sum():.2f}."
)

# %% [markdown]
# **What to notice.** $W$ makes an unreliable class look silent. In $A$ it *receives* less, and still *sends* at
# full strength. The simulation shows how the formulas behave; it is no evidence about real images.
#
# ## 5. What happens on a real stream?
#
# We use stored features if the profile has them, and otherwise a stream that our own backbone encoded. The
# library runs the code above with a graph that is patched and not rebuilt; tests hold the two to the same answers.

# %%
streams = lesson.banks("features") + lesson.banks("stream")
stream = streams[0]
method = method_for(stream, "sure", device=settings.device, **options)

snapshots, log = {"before any image": method.graph()}, []
for seen, (row, _) in enumerate(walk(method, stream, stream_order(len(stream), settings.seed)), 1):
    log.append(
        {"true class": stream.class_names[stream.labels[row]]}
        | graphs.describe_step(method, stream.class_names)
    )
    if seen in (len(stream) // 10, len(stream)):
        snapshots[f"after {seen:,} images"] = method.graph()
trace = pd.DataFrame(log)
trace.head(8)

# %% [markdown]
# Here is the class that was updated most, with its nearest neighbours.

# %%
busiest = int(np.argmax(method.counts))
start = snapshots["before any image"]
circle = graphs.nearest_classes(start, busiest)

figure = graphs.networks(
    snapshots, stream.class_names, circle, "A corner of SURE's graph as the stream passes"
)
lesson.figure(
    figure,
    "04_real_graph",
    stream,
    "A wider arrow is a heavier edge of A. Edges to other classes are not drawn.",
)
lesson.table(
    graphs.describe_graph(method.graph(), stream.class_names, circle).assign(**stream.identity()),
    "04_real_graph",
)

# %%
figure = charts.histograms(
    {"before the graph (Eq. 1)": trace.p, "after it (Eq. 10)": trace.posterior},
    "What the graph does to confidence",
    "top probability; the dotted line is the threshold",
    bins=np.linspace(0, 1, 21),
    line=settings.threshold,
)
lesson.figure(figure, "04_confidence", stream)

turns = torch.rad2deg(2 * torch.asin((method.prototypes - method.text_features).norm(dim=1) / 2))
say(
    f"{trace.updated.sum()} of {len(trace)} images updated a prototype, and none turned by more than {turns.max():.2f} degrees. "
    f"The graph changed {(trace.answer != trace['raw answer']).sum()} answers, and left as little as "
    f"{(trace.posterior / trace.p).min():.0%} of the confidence."
)

# %% [markdown]
# **What to notice.** An untouched class has $R = 1$, and any doubt in an update takes it below that. So the graph comes to
# favour the classes about which it knows *least*.

# %% [markdown]
# **Play.** Step through the start of the stream: click a slider's handle, and use the arrow keys. Then raise the
# threshold until nothing updates, cut the neighbours to one, or lower the prior count until a few classes take
# every image.

# %%
explorer = GraphExplorer(stream, settings.seed, **options)
explorer.show()

# %% [markdown]
# The same as an animation for slides, at the sliders' present settings. Save it from your browser, or set `out`.

# %%
lesson.animation(explorer.animation(), "04_graph_evolution", "SURE's graph along a stream")

# %% [markdown]
# ## 6. Which parts help?
#
# The paper's Table 4 adds one part at a time. It does not say what the graph does before "logit propagation"
# is added. In our reading it picks and gates the updates, while the raw prediction is the output.
#
# Since the graph moves confidence, we also measure the **expected calibration error**. It sorts images into 15
# bins $B_m$ by confidence, and asks how far accuracy is from confidence in each:
#
# $$\text{ECE} = \sum_m \frac{|B_m|}{N} \left|\operatorname{acc}(B_m) - \operatorname{conf}(B_m)\right| \tag{SURE 14}$$
#
# **By hand.** Two images at 0.9, one of them right, and two at 0.5, both right: $0.5 \cdot 0.4 + 0.5 \cdot 0.5 = 45\%$.

# %%
assert abs(calibration_error([0.9, 0.9, 0.5, 0.5], [True, False, True, True]).value - 45) < 1e-6

# %%
variants = {
    "ProtoOnly": {"graph": False},
    "with the graph": {"reliability": False, "propagate": False},
    "and reliability": {"propagate": False},
    "and propagation (SURE)": {},
    "SURE, incoming edges": {"edges": "incoming"},
}
ablation_methods = {"zero-shot": "zero-shot"} | {
    name: ("sure", options | changes) for name, changes in variants.items()
}
ablations = [lesson.compare(bank, ablation_methods) for bank in streams]
ablation = pd.concat(run.results() for run in ablations)

lesson.table(ablation, "04_ablation")
figure = charts.intervals(ablation, "gain", "SURE, one part at a time", "gain on zero-shot, points")
lesson.figure(
    figure,
    "04_ablation",
    streams,
    f"Means over {settings.orders} orders, with paired 95% intervals.",
)
for run in ablations:
    say(
        f"{run.bank.name} ({run.bank.backbone}): {tables.verdict('SURE', 'zero-shot', run.gain('and propagation (SURE)'))}."
    )

# %%
if not lesson.banks("features"):
    lesson.show_recorded("04_ablation", backbone="ViT-B/32")

# %% [markdown]
# ## 7. Would it help to let the prototypes move?
#
# A smaller starting count lets them. This sweep explains a behaviour; do not pick a setting from it, as these
# are test images.

# %%
sweep = pd.concat(
    lesson.compare(
        bank,
        {"SURE": ("sure", options | {"prior_count": count}), "zero-shot": "zero-shot"},
        orders=1,
    )
    .results()
    .assign(prior_count=count)
    for bank in streams
    for count in settings.prior_counts
)
lesson.save_table(sweep, "04_prior_count")
figure = charts.curves(
    sweep, "prior_count", "accuracy", "Letting the prototypes move", "accuracy, %", log_x=True
)
lesson.figure(figure, "04_prior_count", streams, "One order. Bands are 95% intervals over images.")

if not lesson.banks("features"):
    lesson.show_recorded("04_prior_count", backbone="ViT-B/32", method="SURE")

# %% [markdown]
# Why can moving hurt? Compare how close an image is to its *own* class's text with how close it is to images of
# *other* classes. If the second is larger, the first prototype to drift towards the images attracts all of them.

# %%
geometry = []
for bank in (stream.subset(1000, settings.seed) for stream in streams):
    centres = bank.features[:, 0]
    other_class = bank.labels[:, None] != bank.labels
    geometry.append(
        bank.identity()
        | {
            "mean cosine to own text": float(
                (centres * bank.text_features[bank.labels]).sum(dim=1).mean()
            ),
            "mean cosine to images of other classes": float(
                (centres @ centres.T)[other_class].mean()
            ),
        }
    )
lesson.table(pd.DataFrame(geometry), "04_modality_gap")

if not lesson.banks("features"):
    lesson.show_recorded("04_modality_gap", backbone="ViT-B/32")

# %% [markdown]
# ## 8. Could the reported gain come from somewhere else?
#
# The paper says that SURE uses no augmented views. Yet its gain on ImageNet-A is of the size that pooling
# confident views gives. So we offer `views="pooled"`, beside the control that must go with it: pooling alone.

# %%
pooled = options | {"views": "pooled"}
pooling_methods = {
    "SURE, centre view": ("sure", options),
    "pooled, no update, no graph": ("sure", pooled | {"update": False, "graph": False}),
    "SURE, pooled": ("sure", pooled),
}
if multi_view := lesson.banks("views")[:2]:
    pooling = pd.concat(
        lesson.compare(bank, pooling_methods, orders=1).results() for bank in multi_view
    )
    lesson.table(pooling, "04_pooling")
else:
    say("**Not run:** this needs a folder of labelled images in `data`.")

# %% [markdown]
# **What to notice.** Only the difference between the last two rows of a dataset can be credited to SURE.
#
# ## Summary
#
# - The graph is a sparse, normalised table of which prototypes are alike. A class's own reliability cancels.
# - Propagation hands the favourite's probability to its neighbours. That lowers confidence, and so changes both
#   calibration and which images pass the threshold.
# - The starting count decides whether prototypes move at all. Whether moving is safe depends on the gap between
#   image and text features.
