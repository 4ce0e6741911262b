# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 08 · What is a label worth?
#
# [← Lesson 07](07_your_own_data.ipynb) · [Glossary](../docs/glossary.md) · [A few labels →](../docs/few-labels.md)
#
# **What you will find.** A few labels can mend many answers, if the method chooses which images to ask about. The picture shows that
# on Flowers102, beside labels drawn at random, and a classifier that has only the labels.
#
# ![Accuracy against the number of labels, for asked images, random images and a linear probe](../outputs/lessons/figures/08_worth.png)
#
# So far no method has seen a label. But where the text does not know what a class looks like, no unlabelled image can tell it. Here a
# person names a few images, and we correct the answers of lesson 06's `collection`. This method, `few-labels`, is **ours, and it is given labels**.
# So it is never ranked among methods that have none. Its settings were chosen on validation images, and the model is CLIP ViT-B/16.
#
# The bank's own labels play the person. With `folder` set, the last section lets you label your own images.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
stream_bank = "sample:clip-stream"  # 2,463 flower photos, encoded by CLIP
stream_images = 4000  # the most images that are taken from it
folder = None  # the path of your own images, for section 6; None leaves that out
classes = None  # their names, as a list or the path of a file; None takes the folders' names
known = "my_labels.csv"  # where your answers are saved, and found again
backbone = "ViT-B/16"  # the model that encodes your folder
skip_unreadable = False  # True goes on without broken files
seed = 0  # for everything random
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
import warnings

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from IPython.display import display
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import one_hot

import tta_lib
from tta_lib.course import Labeller, check, check_prediction, naming_parameters, show_table
from tta_lib.data import ViewRecipe, open_dataset
from tta_lib.evaluate.metrics import accuracy_interval
from tta_lib.methods.ours.few_labels import FewLabels, influence
from tta_lib.methods.ours.relabelling import held_out_affinities

warnings.filterwarnings("ignore", "The number of unique classes")  # few labels, as we intend
sns.set_theme(style="whitegrid", palette="colorblind")
bank = tta_lib.load_bank(stream_bank).subset(min(stream_images, 4000), seed)
features, truth = bank.centres(), bank.labels

collection = tta_lib.make_method("collection", bank.text_features, bank.logit_scale)
method = FewLabels(collection, features)  # the library's, against which we check each step
start = collection.score_set(features).log_softmax(dim=1)  # (images, classes)
assert torch.allclose(start.exp(), method.probabilities({}))  # with no labels, they are one

centred = torch.nn.functional.normalize(features - features.mean(dim=0))
points = method.points  # the same, but whitened too, as in lesson 06
print(
    f"With no labels, {accuracy_interval(start.argmax(dim=1) == truth)}% of {len(bank):,} are right."
)

# %% [markdown]
# ## 1. Which images share a mistake?
#
# Images that look alike tend to be wrong in the same way. So join each centred feature to its five nearest. A link's weight is the cube of
# the cosine, which favours the closest. $W$ holds each link in both directions, and $d_i$ is the sum of its row $i$:
#
# $$S_{ij} = \frac{W_{ij}}{\sqrt{d_i d_j}} \tag{1}$$
#
# A mistake should also reach the neighbours of neighbours. $G = I + aS + a^2S^2 + \dots$ adds up the walks of every length, and that sum is a matrix inverse.
# We scale it to 1 on the diagonal, and mix in the cosine of the whitened points $x_i$. The result is a **kernel**, a table of how alike each two images are:
#
# $$G = (I - aS)^{-1}, \qquad K_{ij} = 0.7 \, \frac{G_{ij}}{\sqrt{G_{ii} G_{jj}}} + 0.3 \, x_i \cdot x_j \tag{2}$$
#
# The **reach** $a$ is $n / (n + 4)$, where $n$ is the number of images that a class seems to have. Larger classes need longer walks.


# %%
def kernel(centred: Tensor, x: Tensor, reach: float) -> Tensor:
    """Unit features and unit points, both (images, dim) -> K (images, images)."""
    cosines, identity = centred @ centred.T, torch.eye(len(x))
    best, places = (cosines - identity).topk(min(5, len(x)))
    links = torch.zeros_like(cosines).scatter(1, places, best.clamp_min(0) ** 3)
    links = links + links.T
    degrees = links.sum(dim=1).clamp_min(1e-9)
    walks = torch.linalg.inv(identity - reach * links / torch.outer(degrees, degrees).sqrt())
    return 0.7 * walks / torch.outer(walks.diag(), walks.diag()).sqrt() + 0.3 * x @ x.T


# %% [markdown]
# **By hand.** Two invented images have a cosine of 0.6, and a third is unlike both. The pair has only each other, so $S_{01} = 1$. With $a = 0.5$ the walks
# between them sum to half of those from each back to itself. So $K_{01} = 0.7 \times 0.5 + 0.3 \times 0.6 = 0.53$.

# %%
three = torch.tensor([[1, 0, 0], [0.6, 0.8, 0], [0, 0, 1]])
tiny = kernel(three, three, reach=0.5)
assert torch.allclose(tiny, torch.tensor([[1, 0.53, 0], [0.53, 1, 0], [0, 0, 1]]))

alike = kernel(centred, points, method.reach)

# %% [markdown]
# ## 2. How does a label reach the other images?
#
# Call the labelled rows $L$. Each has an **error**: its one-hot label $y$, less the probabilities $p$ that we gave it. We estimate every other image's error
# from these, and add 12 times that to its scores $s$:
#
# $$\hat{E} = K_{:,L} \, (K_{L,L} + 0.2 \, I)^{-1} (y_L - p_L), \qquad s' = s + 12 \, \hat{E} \tag{3}$$
#
# This is regression with a **Gaussian process**. The inverse keeps two labels on near copies from counting twice. The 0.2 is noise: it allows that a label may be wrong.
# We spread errors, and not labels, so a label that confirms a sure answer changes almost nothing.
#
# ### Exercise 08.1 · Implement
#
# Write $\hat{E}$ of Eq. 3.


# %%
def estimated_errors(K: Tensor, rows: list[int], errors: Tensor) -> Tensor:
    """K (images, images), and the errors (labelled, classes) of `rows` -> (images, classes)."""
    # BEGIN SOLUTION
    noisy = K[rows][:, rows] + 0.2 * torch.eye(len(rows))
    return K[:, rows] @ torch.linalg.inv(noisy) @ errors
    # END SOLUTION


check("estimated errors", estimated_errors)

# %% [markdown]
# **By hand.** We gave image 0 the probabilities (0.6, 0.4), and a person says that it is of class 1. Its error is (-0.6, 0.6). Its look-alike gets
# 0.53 / 1.2 of that, which is (-0.265, 0.265). The third image gets nothing.
#
# From here on we use the library's form of Eq. 3. `influence(K, rows)` gives the share of each labelled row's error that every image gets, as (images, labelled).

# %%
spread = influence(tiny, [0]) @ torch.tensor([[-0.6, 0.6]])
assert torch.allclose(spread[1:], torch.tensor([[-0.265, 0.265], [0, 0]]))

# %% [markdown]
# ### Exercise 08.2 · Predict, then run
#
# Three invented images are exact copies, so every entry of $K$ is 1. One label gives the last a share of 1 / 1.2 = 0.83. If the first two are both
# labelled, what do its two shares add up to?

# %%
guess = 0.91  # SOLUTION

check_prediction(guess, influence(torch.ones(3, 3), [0, 1])[2].sum(), name="prediction 08.2")

# %% [markdown] tags=["solution"]
# **Answer.** 2 / 2.2 = 0.91. The second label only halves the noise. It would have been worth more on an image that looks different.

# %% [markdown]
# Once some images change class, the classes' prototypes move, and that can mend images far from any label. Let $A(q)$ hold each image's cosine to each prototype that
# the soft labels $q$ give, with the image itself left out, as in lesson 06. `collection` has already counted that evidence for its own answers $q_0$, so we add only the change:
#
# $$s = \log q_0 + 12 \, \big(A(q) - A(q_0)\big) \tag{4}$$
#
# We take Eq. 3 and Eq. 4 in turn, four times. In $q$, a labelled image always has its label.
#
# Two kinds of user need more care. One has a folder of a single class, which the text misnames. If labels from all over the folder agree, the rest is probably of
# that class too. So every entry of $K$ gains $b$, and the change in Eq. 4 is multiplied by $1 - b$, since one class leaves nothing to tell apart.
# Here $g$ is the share of pairs of labels that agree, and $v$ the share of the kernel's diagonal that the labelled images explain.
#
# The other user only corrects our mistakes. The look-alikes of a mistake are mostly right, so such labels should count for less. If a share $e$ of the labels are corrections,
# then in place of the 12 in Eqs. 3 and 4 we use $w$. It stays near 12 until nearly all of them are:
#
# $$b = \min(1, \, 7 \, g \, v^2), \qquad w = 12 \max\big(1 - 0.65 \, e^8, \, b\big) \tag{5}$$


# %%
def corrected(rows: list[int], labels: Tensor) -> Tensor:
    """The labels of `rows` -> every image's probabilities (images, classes)."""
    y = one_hot(labels, start.shape[1]).float()
    first = (start.exp() + 5e-5).log()  # a little more, so that no class is out of reach
    g = torch.combinations(labels).diff().eq(0).float().mean()
    v = (influence(alike, rows) * alike[:, rows]).sum(dim=1).mean()
    b, e = min(1, 7 * g * v**2), (start[rows].argmax(dim=1) != labels).float().mean()
    share, w = influence(alike + b, rows), 12 * max(1 - 0.65 * e**8, b)  # Eq. 5

    def soft_labels(s: Tensor) -> Tensor:
        q = torch.softmax(s + w * share @ (y - s[rows].softmax(dim=1)), dim=1)  # Eq. 3
        q[rows] = y
        return q

    def evidence(q: Tensor) -> Tensor:
        return held_out_affinities(points, q, q.T @ points, 0.35)

    q, before = soft_labels(first), evidence(first.softmax(dim=1))
    for _ in range(4):
        q = soft_labels(first + w * (1 - b) * (evidence(q) - before))  # Eq. 4
    return q


rows = list(range(0, len(bank), len(bank) // 4))
given = {row: int(truth[row]) for row in rows}
assert torch.allclose(corrected(rows, truth[rows]), method.probabilities(given), atol=1e-2)

# %% [markdown]
# ## 3. Which image should we ask about?
#
# The one that would tell us most about the images that we doubt. Let $R = K - K_{:,L} (K_{L,L} + 0.2 I)^{-1} K_{L,:}$ be the part of the kernel that the labels so far
# do not explain. A label on image $j$ would lower the variance of image $i$'s error by $R_{ij}^2 / (R_{jj} + 0.2)$. We weigh that by the doubt $u_i$:
#
# $$j^* = \arg\max_j \frac{\sum_i u_i R_{ij}^2}{R_{jj} + 0.2}, \qquad u_i = 1 - \max_c p_{ic} + 0.2 \tag{6}$$
#
# The 0.2 in $u_i$ keeps some doubt about sure answers, since those can be wrong too. $R$ depends on which images are labelled, and not on their labels. So we can choose ten
# in turn, before the person answers any.
#
# **By hand.** With equal doubts, an image of the pair is worth (1 + 0.53²) / 1.2 = 1.07, and the lone one 1 / 1.2 = 0.83. Once one of the pair has a label, the lone one is next.


# %%
def worth(K: Tensor, rows: list[int], doubt: Tensor) -> Tensor:
    """Of a label on each image, once `rows` have theirs: (images,)."""
    left = K - influence(K, rows) @ K[rows]
    return doubt @ left**2 / (left.diag() + 0.2)


assert torch.allclose(worth(tiny, [], torch.ones(3)), torch.tensor([1.07, 1.07, 0.83]), atol=0.01)
assert worth(tiny, [0], torch.ones(3)).argmax() == 2

worths = worth(alike, [], 1.2 - start.exp().amax(dim=1))
assert torch.isclose(worths[method.ask({}, start.exp(), 1)], worths.max(), rtol=1e-3)

# %% [markdown]
# ## 4. So what is a label worth?
#
# We ask in rounds of ten, and score only the images that have no label. There are two controls. One gives the same method as many labels on random images.
# The other is a **linear probe**: logistic regression on the features of the asked images, with no text and no unlabelled image.

# %%
counts = range(0, min(50, len(bank) // 2) + 1, 10)
shuffled = torch.randperm(len(bank), generator=torch.Generator().manual_seed(seed)).tolist()
asked, found, answers = {}, start.exp(), {}
for count in counts:
    asked |= {row: int(truth[row]) for row in method.ask(asked, found, count - len(asked))}
    drawn = {row: int(truth[row]) for row in shuffled[:count]}
    found = method.probabilities(asked)
    answers["few-labels, asked", count] = found.argmax(dim=1), list(asked)
    answers["few-labels, random", count] = method.probabilities(drawn).argmax(dim=1), list(drawn)
    guesses = torch.full_like(truth, max(asked.values(), default=0))  # with under two classes
    if len(set(asked.values())) > 1:
        probe = LogisticRegression(C=100).fit(features[list(asked)], list(asked.values()))
        guesses = torch.tensor(probe.predict(features))
    answers["linear probe, asked", count] = guesses, list(asked)

# %%
records = []
for (name, count), (predicted, labelled) in answers.items():
    others = ~torch.isin(torch.arange(len(bank)), torch.tensor(labelled))
    records.append((name, count, *accuracy_interval((predicted == truth)[others])))
curve = pd.DataFrame(records, columns=["method", "labels", "accuracy", "ci_low", "ci_high"])
lesson.table(
    curve.assign(**bank.identity() | {"images": len(bank) - curve.labels}), "08_worth", bank
)

grid = sns.FacetGrid(curve, hue="method", hue_kws={"marker": list("osD")}, height=4.5, aspect=1.6)
grid.map(plt.plot, "labels", "accuracy").add_legend(title="given labels")
for _, part in curve.groupby("method", sort=False):
    grid.ax.fill_between(part.labels, part.ci_low, part.ci_high, alpha=0.2, linewidth=0)
grid.set(xlabel="labels given", ylabel="accuracy on the other images, %")
note = (
    "With no labels, few-labels is collection. Bands are 95% intervals over images, for one draw."
)
lesson.figure(grid, "08_worth", bank, note)

# %% [markdown]
# **What to notice.** The probe cannot name a class of which it has seen no image, and the flowers have 102 classes. Random labels mostly confirm answers that were
# already right. Asked ones land in groups of images that are wrong together.
#
# ## 5. How good are the answers?
#
# You now have some labels, and it is tempting to score on them. Here are three accuracies for `collection`, which used none of them.

# %%
right = start.argmax(dim=1) == truth
parts = {"all": right, "the asked": right[list(asked)], "a random sample": right[shuffled[:100]]}
records = [(name, len(part), *accuracy_interval(part)) for name, part in parts.items() if len(part)]
estimates = pd.DataFrame(records, columns=["scored on", "images", "accuracy", "ci_low", "ci_high"])
show_table(estimates)
lesson.table(estimates.assign(dataset=bank.name, backbone=bank.backbone), "08_estimates", bank)

# %% [markdown]
# **What to notice.** The asked images are the hard ones, so they make a folder look worse than it is. Scoring `few-labels` on them errs the other way: it keeps
# their labels, and would get 100%. An honest estimate needs a random sample, scored before its labels are used.
#
# ### Exercise 08.3 · Break it and explain
#
# Give three points, each a pair of numbers, for which a *right* label does harm. Images 0 and 2 are of class 1, and image 1 is of class 0. We gave them the probabilities
# below, so only image 0 is wrong. A person corrects it, and Eq. 3, with a reach of 0.5, should then make image 1 wrong. Then explain which real images are like this.

# %%
at_first = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]])

placed = [[1, 0], [1, 0.1], [-1, 0]]  # SOLUTION

check("harmful label", placed, at_first)

# %% [markdown] tags=["solution"]
# **Answer.** Image 0 looks like image 1, and unlike its own class. That happens where two classes differ in a detail that the features miss, or where photos
# resemble each other by their background. The kernel knows only looks. A label on image 1 would undo the harm.

# %% [markdown]
# ## 6. Your own images
#
# Set `folder`, and `classes` unless its subfolders are named after them. Then click the right name under each image. Every answer is saved at once, and the other images
# that it changed appear below. "None of these" is for an image of no listed class: it teaches no class, and its look-alikes get that answer too.

# %%
if folder:
    with naming_parameters():
        dataset = open_dataset(str(folder), classes)
        assert dataset.class_names, 'Name the classes: classes = ["cat", "dog"].'
        how = {"backbone": backbone, "recipe": ViewRecipe(1), "skip_unreadable": skip_unreadable}
        mine = tta_lib.encode_dataset(dataset, **how, progress=True)
    display(Labeller(mine, dataset, known).widget)
else:
    print("Not run: set `folder` above to label your own images.")

# %% [markdown]
# ## Summary
#
# Spread a label's *error* to the images that look alike, and ask where a label would explain most. Measure on a random sample, and never on what was asked.
# `tta_lib.predict_bank(mine, known=known)` gives every image's answer with your labels, and [the manual](../docs/few-labels.md) has the same steps as commands.
#
# [← Lesson 07](07_your_own_data.ipynb) · [Glossary](../docs/glossary.md) · [A few labels →](../docs/few-labels.md)
