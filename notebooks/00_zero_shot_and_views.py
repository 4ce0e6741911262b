# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 00 · Test-time adaptation, zero-shot classification and views
#
# [Glossary](../docs/glossary.md) · [Lesson 01 →](01_ceiling_tta.ipynb)
#
# **What you will find.** CLIP classifies with no training, but loses about 20 points when the object becomes small. Some crop of an
# image is usually still right, and small crops are right least often.
#
# ![How often a crop is right, by its size](../outputs/lessons/figures/00_accuracy_by_area.png)
#
# A **vision-language model** classifies an image by comparing it with sentences. The best known is **CLIP**
# (Contrastive Language-Image Pre-training; Radford et al., 2021). It needs no training on your classes, which is
# called **zero-shot** classification. It makes more mistakes when your images differ from those that it knows well.
#
# **Test-time adaptation (TTA)** tries to win some of that accuracy back while the model is in use. It may look at the
# test images, but never at their labels. This course rebuilds two papers about it, and tests their claims:
#
# | Paper | Its idea | Lessons |
# |---|---|---|
# | **RTA**: *Regression-based Test-Time Adaptation of Vision-Language Models* (anonymous submission) | Cut many crops from an image. A small trained model predicts which crops will be classified well, and only those are kept | 01 to 03b |
# | **SURE**: *Semantic Uncertainty Regularization for Test-Time Adaptation in Vision-Language Models* (anonymous submission) | Learn from each image as it passes, and smooth every answer over a graph of similar classes | 04 and 05 |
#
# You need PyTorch, and you need not have read either paper. This lesson asks three questions that both rest on:
#
# 1. How does a model classify with no classifier?
# 2. What does a shift in the images do to it?
# 3. What are "views", and why might they help?

# %% [markdown]
# **How a lesson works.** Each section asks a question, gives an equation, and builds it in plain torch. It checks the
# code on numbers that are small enough to do by hand, asserts that the library agrees, and then tries real data. A tag
# such as "SURE 1" is the equation's number in that paper. In an exercise of the student copy, replace the `...` and run
# the cell: a checker answers at once, and nothing later depends on it.
#
# You can paste any cell into a notebook of your own, after the cells that import and define its names. Many end with a call such as
# `lesson.figure(...)`, which only captions a result and saves it. For those, first run `from tta_lib.course import Saver; lesson = Saver()`.
# Or delete the whole call, down to its closing bracket: the result still shows.
#
# The text describes what the bundled data shows.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
clean_bank = "sample:clip-flickr"  # 160 Flickr photos, encoded by CLIP
shifted_bank = "sample:clip-flickr-small-object"  # the same photos, made harder in section 2
photo_bank = "sample:clip-photos"  # the photos that the pictures show
photo = "coffee"  # or "cat"
backbone = "ViT-B/16"  # the model behind these banks
use_model = False  # True downloads it (600 MB), for the one cell that needs it
images = 300  # the most images that are taken from a bank with many views
most_views = 64  # and the most views of each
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
import pandas as pd
import seaborn as sns
import torch
from torch import Tensor

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.report import pictures

sns.set_theme(style="whitegrid", palette="colorblind")

# %% [markdown]
# ## 1. How does a model classify with no classifier?
#
# CLIP has two networks, called **encoders**. They were trained together on images and their captions, to put each image
# near its own caption. The image encoder turns an image $x$ into a vector $\mathbf f$ of length 1, its **feature**. The
# text encoder turns a **prompt** such as "a photo of a cat." into a vector $\mathbf t_c$ of length 1, the **prototype** of
# class $c$. Their dot product is a cosine, and the nearest prototype wins:
#
# $$p(c \mid x) = \frac{\exp(s\, \mathbf f \cdot \mathbf t_c)}{\sum_j \exp(s\, \mathbf f \cdot \mathbf t_j)} \tag{SURE 1}$$
#
# Here $p(c \mid x)$ is the probability of class $c$, and $j$ runs over all classes. The number $s$ is the **logit scale**,
# which is 100 for CLIP, and the scaled cosines are the **logits**. The highest probability is the model's **confidence**.
#
# **By hand**, with invented two-dimensional vectors. The cosines are 0.8 and 0.6. At $s = 10$ the logits are 8 and 6,
# so the first class gets $1 / (1 + e^{-2}) = 0.881$.

# %%
toy_image = torch.tensor([0.8, 0.6])
toy_prototypes = torch.tensor([[1.0, 0.0], [0.0, 1.0]])

toy = {s: (s * toy_prototypes @ toy_image).softmax(dim=0) for s in (1, 10, 100)}
assert abs(toy[10][0] - 0.881) < 1e-3
toy

# %% [markdown]
# The scale never changes the winner. It does decide the confidence, and both papers put thresholds on that.
#
# ### Exercise 00.1 · Implement
#
# Write the equation for a batch. Here the vectors come straight from the encoders, so they do not have length 1 yet.


# %%
def class_probabilities(features: Tensor, prototypes: Tensor, scale: float) -> Tensor:
    """Features (images, dim) and prototypes (classes, dim) -> (images, classes)."""
    # BEGIN SOLUTION
    features, prototypes = (v / v.norm(dim=1, keepdim=True) for v in (features, prototypes))
    return (scale * features @ prototypes.T).softmax(dim=1)
    # END SOLUTION


check("zero-shot", class_probabilities)

# %% [markdown]
# ### Exercise 00.2 · Break it and explain
#
# Suppose that we forgot to normalise the prototypes, and used plain dot products. Give two prototypes, as a list
# of two lists, such that class 0 points exactly at `toy_image` and still loses. Then explain: which classes would
# such a bug favour?

# %%
unnormalised = [[0.8, 0.6], [0.0, 5.0]]  # SOLUTION

check("long prototype", unnormalised, toy_image)

# %% [markdown] tags=["solution"]
# **Answer.** Those with long prototypes. The encoders were trained on cosines, so a vector's length says nothing
# about the match, but in a dot product it multiplies the class's logit for every image. That is why a prototype
# is normalised again after prompts are averaged, or after it is updated.

# %% [markdown]
# **On real data.** Running the image encoder is nearly all of the cost, so we do it once and keep the features in a
# **bank**. The model that made a bank is its **backbone**. Ours is the papers' own, CLIP ViT-B/16: a Vision Transformer of
# "base" size that reads patches of 16 by 16 pixels. The classes are the 1,000 of ImageNet, a standard image dataset.

# %%
clean = tta_lib.load_bank(clean_bank).subset(images, seed, most_views)
print(clean)
print("features (images, views, dim):", tuple(clean.features.shape))
print("prototypes (classes, dim):", tuple(clean.text_features.shape))

# %% [markdown]
# A bank holds several crops of each image, and number 0 is the usual one, from the centre. Here is Eq. 1 on those.
# Every method in the library takes one image at a time, through `step`.

# %%
centres = clean.features[:, 0]  # (images, dim)
logits = clean.logit_scale * centres @ clean.text_features.T  # (images, classes)
right = logits.argmax(dim=1) == clean.labels
print(f"{right.sum()} of {len(right)} images are classified correctly.")

method = tta_lib.make_method("zero-shot", clean.text_features, clean.logit_scale)
assert torch.allclose(logits[0], method.step(clean.features[0]), atol=1e-4)

# %% [markdown]
# A bank holds no pixels. For pictures we use a photo that scikit-image ships, which has a small bank of its own. We
# also have it shrunk onto a blurred background, as section 2 explains.

# %%
photos = tta_lib.load_bank(photo_bank)
plain = pictures.photo_bank(photos, photo)
small = pictures.photo_bank(photos, f"{photo}-small-object")

rows = []
for title, example in {"the photo": plain, "as a small object (synthetic)": small}.items():
    best = (example.logit_scale * example.text_features @ example.features[0, 0]).softmax(0).topk(5)
    for probability, index in zip(best.values.tolist(), best.indices, strict=True):
        rows.append(
            {"image": title, "class": example.class_names[index], "probability": probability}
        )

grid = sns.catplot(
    pd.DataFrame(rows),
    x="probability",
    y="class",
    col="image",
    kind="bar",
    sharey=False,
    height=3,
    aspect=1.6,
)
grid.set_titles("{col_name}")
lesson.figure(grid, "00_top_five", plain, "The five most probable classes.")

# %% [markdown]
# The classes are only sentences, so you can write your own. The wording matters a little, so papers often average a
# class's prototypes over many **templates**, such as "a drawing of a {class}." That is called a **prompt ensemble**.

# %%
own_classes = ["pet", "hot drink", "spacecraft"]

if use_model:
    model = tta_lib.load_backbone(backbone)
    own_logits = model.logit_scale * model.encode_classes(own_classes) @ plain.features[0, 0]
    print(pd.Series(own_logits.softmax(dim=0), own_classes).round(3))
else:
    print("Not run: new prompts need the text encoder. Set use_model = True above.")

# %% [markdown]
# ## 2. What does shift do?
#
# A **distribution shift** is any way in which test images differ from what the model knows well: sketches,
# clutter, odd framing. We add one that we control. The **small-object shift** is synthetic: it pastes the
# photo, at 35% of its side, onto a blurred enlargement of itself. The object is all there, only small.
#
# First, how sure can we be of an accuracy? If a share $a$ of $n$ images is right, a 95% **confidence interval** is about
#
# $$a \pm 1.96 \sqrt{a (1 - a) / n}$$
#
# **By hand:** 80 right out of 100 gives $80 \pm 7.8$ percent. The library uses Wilson's interval, which is almost the same,
# but is pulled a little towards 50. In this course, brackets, bars and bands are always 95% intervals.

# %%
for n in (100, 10_000):
    margin = 100 * 1.96 * (0.8 * 0.2 / n) ** 0.5
    wilson = tta_lib.evaluate.accuracy_interval(torch.arange(n) < 0.8 * n)
    print(f"{n:6} images: 80 ± {margin:.1f} by hand, and {wilson} from the library")
    assert abs((wilson.high - wilson.low) / 2 - margin) < 0.1

# %% [markdown]
# `tta_lib.compare` runs methods on a whole bank, and adds the intervals. Its last measure is the **expected calibration
# error (ECE)**, the average gap between confidence and accuracy. Lesson 04 builds it.

# %%
shifted = tta_lib.load_bank(shifted_bank).subset(images, seed, most_views)

zero_shot = pd.concat(tta_lib.compare(bank, ["zero-shot"]).results() for bank in (clean, shifted))
zero_shot = zero_shot.drop(columns=["gain", "gain_low", "gain_high"])
show_table(zero_shot)
lesson.table(zero_shot, "00_zero_shot")

# %% [markdown]
# **What we saw.** The shift costs accuracy, though the object is still in the picture. And each interval is far wider
# than the one or two points by which TTA methods usually differ. That is why later lessons compare two methods image
# by image, and not by their two accuracies.
#
# ## 3. What are views?
#
# One image can give many inputs, called **views**. View 0 is the centre crop. Each other view is a random crop of 8% to
# 100% of the area, mirrored half of the time. With $\mathcal A_i$ for the $i$-th such crop of the image $x$, its $N$ views are
#
# $$\mathbf X = \{\mathcal A_i(x)\}_{i=1}^{N} \tag{RTA, section 3}$$
#
# A bank records each view's **box**: its left, top, right and bottom, as shares of the image.
#
# **By hand**, the centre square
# of a 300 by 200 picture runs from 50 to 250 across, which is 1/6 to 5/6 of its width.

# %%
from PIL import Image

from tta_lib.data import ViewRecipe, make_views

pixels, boxes = make_views(Image.new("RGB", (300, 200)), "seed text", ViewRecipe(views=3))
assert torch.allclose(torch.tensor(boxes[0]), torch.tensor([1 / 6, 0, 5 / 6, 1]))
boxes.round(3)  # left is more than right if the view is mirrored

# %% [markdown]
# Here are some views of our photo. A ✓ marks a view whose top class is the right one. The photo came with no label, so a
# model chose the right class, and a near miss counts as wrong.

# %%
first_views = range(min(12, plain.views))
halves = {"first views": first_views[:6], "next views": first_views[6:] or first_views}
figure = pictures.view_rows(plain, halves, "Views of a photo, and the answer to each")
lesson.figure(figure, "00_views", plain)

# %%
figure = pictures.view_rows(small, halves, "Views of the same photo as a small object (synthetic)")
lesson.figure(figure, "00_views_small_object", small)

# %% [markdown]
# Is a random view any good? We classify every view of every image, and note the size of its crop.

# %%
tables = []
for bank in (clean, shifted):
    answers = (bank.features @ bank.text_features.T).argmax(dim=2)  # (images, views)
    is_right = answers == bank.labels[:, None]
    print(f"{bank.name}, {len(bank)} images:")
    print(
        f"  the centre view is right for {is_right[:, 0].sum()}, and some view for {is_right.any(dim=1).sum()}"
    )

    area = (bank.boxes[..., 2:] - bank.boxes[..., :2]).prod(dim=2).abs()
    columns = {
        "image": torch.arange(len(bank)).repeat_interleave(bank.views - 1),
        "crop area, %": (20 * (5 * area[:, 1:]).ceil() - 10).ravel(),  # in five bins
        "views that are right, %": 100.0 * is_right[:, 1:].ravel(),
    }
    tables.append(pd.DataFrame(columns).assign(dataset=bank.name))
random_views = pd.concat(tables)

# %% [markdown]
# The views of one image resemble each other, so they are not independent evidence. We average within each image first,
# and seaborn then finds the intervals by resampling images.

# %%
by_image = random_views.groupby(["dataset", "image", "crop area, %"], as_index=False).mean()
grid = sns.relplot(
    by_image,
    x="crop area, %",
    y="views that are right, %",
    hue="dataset",
    style="dataset",
    kind="line",
    markers=True,
    seed=0,
    height=4,
    aspect=1.4,
)
lesson.figure(grid, "00_accuracy_by_area", [clean, shifted], "Bands are 95% intervals.")

# %% [markdown]
# **What we saw.** Small crops are right less often, because they can cut the object away. Yet for most of the images that
# the centre view gets wrong, *some* view is right. That gap is what a perfect choice of views could win, and it is RTA's
# starting point.
#
# ### Exercise 00.3 · Predict, then run
#
# There are two obvious ways to use all of the views. One classifies each view and averages the **logits**. The
# other averages the **features**, normalises the mean, and classifies that. On what percentage of the images will
# they give different answers?

# %%
guess = 0  # SOLUTION

features, prototypes = clean.features.double(), clean.text_features.double()
by_logits = (features @ prototypes.T).mean(dim=1).argmax(dim=1)
by_features = (torch.nn.functional.normalize(features.mean(dim=1)) @ prototypes.T).argmax(dim=1)
check_prediction(guess, 100 * (by_logits != by_features).float().mean(), name="prediction 00.3")

# %% [markdown] tags=["solution"]
# **Answer.** On none. Logits are linear in the feature, so the two differ only by a positive factor, the length
# of the mean. That factor does change the confidence. Averaging *probabilities* is another method, as the softmax
# is not linear.

# %%
figure = pictures.two_ways_to_adapt()
lesson.figure(figure, "tta_diagram", "A diagram, not a result.")

# %% [markdown]
# ## Summary
#
# A zero-shot answer has two ingredients, and each paper adapts one of them.
#
# | Ingredient | Adapted by | How | Lessons |
# |---|---|---|---|
# | the image's feature $\mathbf f$ | RTA | choose the best views of each image | 01 to 03 |
# | the prototypes $\mathbf t_c$ | SURE | move them as the images pass | 04 |
#
# [Glossary](../docs/glossary.md) · [Lesson 01 →](01_ceiling_tta.ipynb)
