# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 00 · Zero-shot classification, shift and views
#
# A vision-language model such as CLIP classifies an image by comparing it with sentences.
# **Test-time adaptation (TTA)** tries to improve its answers on the test images themselves, with no
# labels. This lesson sets the stage for the two papers that follow:
#
# 1. How does a model classify with no classifier?
# 2. What does a shift in the images do to it?
# 3. What are "views", and why might they help?
#
# **Read the captions.** The `sample` profile holds embeddings from OpenAI's CLIP ViT-B/16, which both papers use. The
# profile's multi-view banks are small, so their intervals are wide. Brackets and bars are 95% intervals.

# %% [markdown]
# **How a lesson works.** Run the cells in order. Each section asks a question, gives an equation, checks it on
# numbers that are small enough to do by hand, and then tries real data. In an exercise of the student copy,
# replace the `...` and run the cell: a checker answers at once. Nothing later depends on it. The next two cells
# only set things up, so run them as they are.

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
photo = "coffee"  # or "cat"

# %%
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from tta_lib.course import check, check_prediction
from tta_lib.data import ViewRecipe, make_views
from tta_lib.encode import Bank
from tta_lib.evaluate import accuracy_interval, describe_views, mean_by_image, view_logits
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods import cosine_logits
from tta_lib.report import charts, pictures

lesson = open_lesson(globals())
settings = lesson.settings

# %% [markdown]
# ## 1. How does a model classify with no classifier?
#
# It has two encoders that map into one space. CLIP's were trained together on images and their captions, to put
# each image nearer its own caption than the others in its batch. The image encoder gives a unit vector $\mathbf f$. The text
# encoder gives a unit vector $\mathbf t_c$, the **prototype**, for a prompt such as "a photo of a {class}."
# The nearest prototype wins, and a softmax turns the cosines into probabilities:
#
# $$p(c \mid x) = \frac{\exp(s\, \mathbf f \cdot \mathbf t_c)}{\sum_j \exp(s\, \mathbf f \cdot \mathbf t_j)} \tag{SURE 1}$$
#
# The **logit scale** $s$ is one over the paper's temperature $\tau$. CLIP's is 100.

# %% [markdown]
# ### Exercise 00.1 · Implement
#
# Write the equation for a batch. Here the vectors come straight from the encoders, so they do not have unit
# length yet.


# %%
def class_probabilities(features: Tensor, prototypes: Tensor, scale: float) -> Tensor:
    """Features (images, dim) and prototypes (classes, dim) -> (images, classes)."""
    # BEGIN SOLUTION
    features, prototypes = (v / v.norm(dim=1, keepdim=True) for v in (features, prototypes))
    return (scale * features @ prototypes.T).softmax(dim=1)
    # END SOLUTION


check("zero-shot", class_probabilities)

# %% tags=["solution"]
show_source(cosine_logits)

# %% [markdown]
# **By hand**, with invented two-dimensional vectors. The cosines are 0.8 and 0.6. At $s = 10$ the logits
# are 8 and 6, so the first class gets $1 / (1 + e^{-2}) = 0.881$.

# %%
toy_image = torch.tensor([0.8, 0.6])
toy_prototypes = torch.tensor([[1.0, 0.0], [0.0, 1.0]])

toy = {s: cosine_logits(toy_image, toy_prototypes, s).softmax(dim=0) for s in (1, 10, 100)}
assert abs(toy[10][0] - 0.881) < 1e-3
toy

# %% [markdown]
# The scale never changes the winner. It does decide the confidence, and both papers put thresholds on that.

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
# **On real data.** Encoding is nearly all of the cost, so it is done once and kept in a **bank**. Every
# method in this course then reads the same embeddings.

# %%
banks = lesson.banks("views")
clean = banks[0]
shifted = [bank for bank in banks[1:2] if bank.synthetic]  # its twin in section 2, if there is one
print(clean)
print("features", tuple(clean.features.shape), "text features", tuple(clean.text_features.shape))

# %% [markdown]
# A bank holds no pixels. For pictures we use a photo that scikit-image ships, and its own small bank.
# Its ✓ and ✗ compare with a model-labelled ImageNet class, so a near miss counts as wrong.

# %%
plain = pictures.photo_bank(lesson.bank("photos"), settings.photo)
small = pictures.photo_bank(lesson.bank("photos"), f"{settings.photo}-small-object")


def top_five(example: Bank) -> pd.Series:
    best = view_logits(example, 0, settings.device)[0].softmax(dim=0).topk(5)
    return pd.Series(best.values.numpy(), [example.class_names[i] for i in best.indices])


figure = charts.bars(
    {f"{settings.photo} photo": top_five(plain), "as a small object (synthetic)": top_five(small)},
    "The five most probable of 1,000 classes",
    "probability",
)
lesson.figure(figure, "00_top_five", plain)

# %% [markdown]
# The classes are only sentences, so you can write your own. The wording matters a little, so papers often average
# a class's features over 80 **templates** such as "a drawing of a {class}." This is the one cell that needs the model.

# %%
own_classes = ["pet", "hot drink", "spacecraft"]

if model := lesson.model(like=plain):
    own_logits = cosine_logits(
        plain.features[0, 0], model.encode_classes(own_classes), model.logit_scale
    )
    print(dict(zip(own_classes, own_logits.softmax(dim=0).numpy().round(3).tolist(), strict=True)))
else:
    say('**Not run:** this needs the model. Set `profile = "laptop"` and `data` above to run it.')

# %% [markdown]
# ## 2. What does shift do?
#
# A **distribution shift** is any way in which test images differ from what the model knows well: sketches,
# clutter, odd framing. We add one that we control. The **small-object shift** is synthetic: it pastes the
# photo, at 35% of its side, onto a blurred enlargement of itself. The object is all there, only small.
#
# First, how sure can we be of an accuracy? We use Wilson's interval. **By hand:** for 80 right out of 100
# it is near $80 \pm 1.96\sqrt{80 \cdot 20 / 100} = 80 \pm 7.8$, pulled a little towards 50.

# %%
for count in (100, 10_000):
    print(f"{count:6} images:", accuracy_interval([True, True, True, True, False] * (count // 5)))

# %%
zero_shot = pd.concat(lesson.compare(bank, ["zero-shot"], join=False).results() for bank in banks)
lesson.table(zero_shot.drop(columns=["gain", "gain_low", "gain_high"]), "00_zero_shot")
if shifted:
    say(
        f"On {clean.name}, the shift takes accuracy from "
        f"{zero_shot.accuracy.iloc[0]:.1f}% to {zero_shot.accuracy.iloc[1]:.1f}%."
    )

# %% [markdown]
# ECE, the expected calibration error, is the average gap between confidence and accuracy; lesson 04 defines
# it. And here are two other CLIP models on more of the papers' datasets, from stored features.

# %%
if feature_banks := lesson.banks("features"):
    on_features = pd.concat(
        lesson.compare(bank, ["zero-shot"], join=False).results() for bank in feature_banks
    )
    lesson.table(
        on_features.drop(columns=["gain", "gain_low", "gain_high"]), "00_zero_shot_features"
    )
else:
    lesson.show_recorded("00_zero_shot_features")

# %% [markdown]
# **What to notice.** Compare each interval's width with the one or two points by which TTA papers usually
# differ. That is why later lessons compare methods image by image, and not by their two accuracies.
#
# ## 3. What are views?
#
# One image gives many inputs. View 0 is the usual centre crop. Each other view is a random crop of 8% to
# 100% of the area, mirrored half of the time:
#
# $$\mathbf X = \{\mathcal A_i(x)\}_{i=1}^{N} \tag{RTA, section 3}$$

# %%
show_source(make_views)

# %% [markdown]
# **By hand.** The centre square of a 300 by 200 picture runs from 50 to 250 across, which is 1/6 to 5/6 of
# its width. And asking for more views only adds to the list.

# %%
blank = Image.new("RGB", (300, 200))
_, three = make_views(blank, "any hash", ViewRecipe(views=3))
_, eight = make_views(blank, "any hash", ViewRecipe(views=8))
assert (eight[:3] == three).all()
three.round(3)

# %%
first_views = range(min(12, plain.views))
halves = {"first views": first_views[:6], "next views": first_views[6:] or first_views}
lesson.figure(
    pictures.view_rows(plain, halves, "Views of a photo, and the answer to each"), "00_views", plain
)
lesson.figure(
    pictures.view_rows(small, halves, "Views of the same photo as a small object (synthetic)"),
    "00_views_small_object",
    small,
)

# %% [markdown]
# Is a random view any good? Here is the share of single views that are right, by the size of the crop.

# %%
studied = [bank.subset(300, settings.seed) for bank in (clean, *shifted)]
described = {bank: describe_views(bank, device=settings.device) for bank in studied}

by_area = pd.DataFrame(
    bank.identity()
    | {"method": "random views", "crop_area": area.mid}
    | mean_by_image(group, "correct")
    for bank, table in described.items()
    for area, group in table[table.view > 0].groupby(
        pd.cut(table.area, [0, 0.2, 0.4, 0.6, 0.8, 1]), observed=True
    )
)
figure = charts.curves(
    by_area, "crop_area", "percent", "Which crops are right?", "views that are right, %"
)
lesson.figure(figure, "00_accuracy_by_area", studied, "Bands are 95% intervals.")

# %%
for bank, table in described.items():
    say(
        f"{bank.name}: the centre view is right for {accuracy_interval(table[table.view == 0].correct)}% "
        f"of the images, and at least one of the {bank.views} views for "
        f"{accuracy_interval(table.groupby('image').correct.any())}%."
    )

# %% [markdown]
# **What to notice.** A crop can cut the object away, or it can zoom in on it. Which happens more depends on
# the images, so compare the slopes in the two panels. The gap between "the centre view is right" and "some
# view is right" is what a perfect choice of one view could win.

# %% [markdown]
# ### Exercise 00.3 · Predict, then run
#
# There are two obvious ways to use all of the views. One classifies each view and averages the **logits**. The
# other averages the **features**, normalises the mean, and classifies that. On what percentage of the images will
# they give different answers?

# %%
guess = 0  # SOLUTION

text = clean.text_features.double()
disagree = []
for all_views in studied[0].features:
    by_logits = cosine_logits(all_views.double(), text, clean.logit_scale).mean(dim=0)
    mean_view = all_views.double().mean(dim=0)
    by_features = cosine_logits(mean_view / mean_view.norm(), text, clean.logit_scale)
    disagree.append(bool(by_logits.argmax() != by_features.argmax()))
check_prediction(guess, 100 * sum(disagree) / len(disagree))

# %% [markdown] tags=["solution"]
# **Answer.** On none. Logits are linear in the feature, so the two differ only by a positive factor, the length
# of the mean. That factor does change the confidence. Averaging *probabilities* is another method, as the softmax
# is not linear.

# %% [markdown]
# ## Summary
#
# A zero-shot answer has two ingredients, and each paper adapts one of them.
#
# | Ingredient | Adapted by | How | Lessons |
# |---|---|---|---|
# | the image feature $\mathbf f$ | RTA | choose the best views of each image | 01 to 03 |
# | the prototypes $\mathbf t_c$ | SURE | move them along a stream of images | 04 |
