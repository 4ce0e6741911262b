# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 07 · Your own images and your own method
#
# [← Lesson 06](06_beyond_the_papers.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 08 →](08_few_labels.ipynb)
#
# **What you will find.** Whether adaptation helps depends on the images, so this lesson ends with a sentence that is computed from
# yours. It also shows the images to look at first: the wrong and the least sure, as below for the examples.
#
# ![The wrong and the least sure images, each with its file name and answer](../outputs/lessons/figures/07_look_first.png)
#
# Does test-time adaptation help *on your data*? Put some labelled images in a folder for each class, set `folder` below, and run the lesson. It checks
# the data, compares methods, and shows which images to look at. A plain folder with no labels works too, if you name the `classes`: then nothing
# can be scored, but you see every answer. To score it, leave the folder whole, [label a random sample](../docs/few-labels.md#how-good-are-the-answers) and set `known`.
# Methods then see every image, and are scored on those that have a label.
#
# Without `folder` it runs on two photos from scikit-image, each also under the synthetic small-object shift of lesson 00. A model chose their classes.
# They show the steps, and are far too few to be evidence of anything.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
folder = None  # the path of your images, in class folders or flat; None takes the examples
photo_bank = "sample:clip-photos"  # the examples, already encoded
classes = None  # a list of names, or the path of a file of them; None takes the folders' names
known = None  # a CSV of `path` and `label` for a random sample; None takes the folders
images = None  # a number takes that many images at random; None takes them all
backbone = "ViT-B/16"  # the model that encodes your folder, such as "RN50" or "siglip"
prompts = "basic"  # "a photo of a {class}."; or "ensemble-80", or a file of templates
engine = "auto"  # how the model is run; for RN50, "int8" is faster on a CPU, and inexact
views = 64  # crops of each image
min_area = 0.08  # the smallest crop, as a share of the image
flip = True  # False if a mirror image can have another label: text, arrows, left and right
skip_unreadable = False  # True goes on without broken files
use_model = False  # True loads the model for section 5, even without a folder
adaptation = "entropy"  # the method to look at closely
own_methods = []  # names that you have registered; they join the comparison
orders = 2  # how many shuffles are averaged, for a method that remembers images
stream_kind = "shuffled"  # or "sorted", or "imbalanced"
seed = 0  # for everything random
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
import matplotlib.pyplot as plt
import seaborn as sns
import torch
from torch import Tensor

import tta_lib
from tta_lib.course import naming_parameters, show_table
from tta_lib.data import ViewRecipe, open_dataset, with_known
from tta_lib.data.photos import write_example_photos
from tta_lib.registry import method_class
from tta_lib.report import inspection, own_images
from tta_lib.report.tables import meaning

sns.set_theme(style="whitegrid", palette="colorblind")
own_methods = [*own_methods, *(name for file in plugin for name in tta_lib.load_plugin(file))]

# %% [markdown]
# ## 1. Do we see your data as you do?
#
# The costliest mistakes are the quiet ones: names in the wrong order, broken files, one photo in two classes. This is the report of the command
# `tta check`. It decodes every image and needs no model. EXIF is the note in which a camera says which way up it was held.

# %%
assert folder or not (classes or known), (
    "`classes` and `known` are for your own `folder`. Set that."
)
for name in {adaptation, *own_methods} - {"margin"}:  # which section 2 adds
    method_class(name)  # so that a mistyped name costs no encoding

with naming_parameters():
    dataset = open_dataset(str(folder or write_example_photos()), classes).subset(images, seed)
assert dataset.class_names, (
    'These images have no labels. Name the classes: classes = ["cat", "dog"].'
)
assert not dataset.multi_label, "This lesson needs one label for each image. Use `tta evaluate`."
print(inspection.inspect_dataset(dataset, backbone, views))

# %% [markdown]
# **What to notice.** The model sees only the prompt. If a class is called `img_cls_03`, give it a real name with `classes`.
#
# Next we encode the images' views into a bank, as lesson 00 described. That is the slow step, so the bank is kept and the same call finds it again. Then look
# at some images under the names that we read for them.

# %%
if folder:
    recipe = ViewRecipe(views, seed, min_area=min_area, flip=flip)
    how = {"backbone": backbone, "recipe": recipe, "prompts": prompts, "engine": engine}
    with naming_parameters():
        bank = tta_lib.encode_dataset(
            dataset, **how, skip_unreadable=skip_unreadable, progress=True
        )
    bank = with_known(bank, known) if known else bank
else:
    bank = tta_lib.load_bank(photo_bank).subset(images, seed)
    print("The examples are already encoded, so the settings for views and prompts do not apply.")

some = bank.subset(12, seed)
given = [bank.class_names[label] if label >= 0 else "no label" for label in some.labels]
captions = dict(zip(some.paths, given, strict=True))
figure = own_images.image_grid(dataset, captions, "Is each image under the right name?")
lesson.figure(figure, "07_classes", bank)

# %% [markdown]
# ## 2. How do you add a method?
#
# A **selector** gives each view a cost. The lowest tenth are kept, and their logits are averaged. This one prefers views with a wide margin between their two best
# classes. In a file that you pass as `--plugin`, the same lines work for every lesson and command.
#
# **By hand.** The invented logits (5, 4, 0) have a margin of 1 and (3, 0, 0) have 3, so the second view costs less.


# %%
@tta_lib.register_selector("margin")
def margin(views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
    """Features (views, dim), logits (views, classes) and boxes (views, 4) -> costs (views,)."""
    best, second = logits.topk(2).values.T
    return second - best


assert margin(torch.eye(2), torch.tensor([[5.0, 4, 0], [3, 0, 0]]), None).tolist() == [-1, -3]

# %% [markdown]
# The name `margin` is now a method like any other. On one image, it does this:

# %%
features = bank.features[0]
logits = bank.logit_scale * features @ bank.text_features.T
kept = margin(features, logits, None).argsort(stable=True)[: max(1, bank.views // 10)]

method = tta_lib.make_method("margin", bank.text_features, bank.logit_scale)
assert torch.allclose(logits[kept].mean(dim=0), method.step(features), atol=1e-4)

# %% [markdown]
# ## 3. Does adaptation help?
#
# | Methods | What they do | Lesson |
# |---|---|---|
# | `entropy`, `margin`, `rta` | keep the best views of each image; `rta` is Regression-based Test-Time Adaptation | 01 to 03 |
# | `mta` | finds the densest cluster of an image's views (MeanShift for Test-time Augmentation) | 03b |
# | `sure`, `tda` | learn along the stream of images: Semantic Uncertainty Regularization, and the Training-free Dynamic Adapter | 04 |
# | `sure-plus`, `rta-plus`, `adaptive` | our own repairs | 06 |
# | `collection` | ours too: it looks at all of the images before it answers, and is the default of `tta predict` | 06 |
#
# In the table, a gain is in points over zero-shot, brackets are 95% intervals, and ECE is the expected calibration error of lesson 04.

# %%
names = [
    "zero-shot",
    adaptation,
    "entropy",
    "margin",
    "mta",
    "tda",
    "sure",
    "sure-plus",
    "rta-plus",
    "adaptive",
    "collection",
    *own_methods,
]
try:
    tta_lib.make_method(
        "rta", bank.text_features, bank.logit_scale, base_text_features=bank.base_text_features
    )
    names.insert(4, "rta")
except tta_lib.TTAError:
    print("Not run: rta, which has no bundled regressor for this backbone.")

if bank.is_labelled:
    run = tta_lib.compare(bank, names, orders=orders, seed=seed, stream=stream_kind)
    results = run.results()
    show_table(results)
    lesson.table(results, "07_comparison")

    grid = sns.FacetGrid(results, height=4.2, aspect=1.9)
    grid.map(plt.hlines, "method", "gain_low", "gain_high")
    grid.map(sns.scatterplot, "gain", "method", s=80)
    grid.refline(x=0).set(xlabel="gain on zero-shot, points", ylabel="")
    lesson.figure(grid, "07_comparison", run.bank, "Bars are paired 95% intervals.")
else:
    print("Not run: with no labels, no answer can be scored.")

# %% [markdown]
# **What to notice.** A bar that crosses zero means that your images cannot tell the method from zero-shot. And if you choose the best of several methods here, its
# gain is flattered by that choice. Confirm it on images that played no part in choosing.
#
# ## 4. Which images changed?
#
# A **confusion matrix** counts how often each true class got each answer.

# %%
if bank.is_labelled:
    scored = run.predictions().query("order == 0 and label >= 0").astype({"correct": bool})
    scored = scored.set_index("path").sort_index()
    before, after = scored[scored.method == "zero-shot"], scored[scored.method == adaptation]
    both = {"zero-shot": before, adaptation: after}
    figure = own_images.confusion_matrix(both, bank.class_names, "Which classes are confused?")
    lesson.figure(figure, "07_confusion", run.bank, "At most 12 classes are drawn.")

    captions = "was " + before.prediction_name + "\nnow " + after.prediction_name
    changes = {"fixed": after.correct & ~before.correct, "broke": before.correct & ~after.correct}
    for change, changed in changes.items():
        print(f"{adaptation} {change} {changed.sum()} of {len(changed)} images.")
        if changed.any():
            title = f"Images that {adaptation} {change}"
            figure = own_images.image_grid(dataset, captions[changed].to_dict(), title)
            lesson.figure(figure, f"07_{change}", run.bank)

# %% [markdown]
# **What to notice.** Look for a pattern among the broken images. If a crop or a mirror can change their label, raise `min_area` or set `flip = False`.
#
# ## 5. How do you label new images?
#
# The command `tta predict FOLDER --classes A,B --out labels.csv` needs no labels, and ignores the folders' names. Here is the same function, on at most ten of your
# images. It takes the centre view alone, so that it is quick.

# %%
if folder or use_model:
    labels = tta_lib.predict_folder(
        dataset.subset(10, seed),
        bank.class_names,
        method="zero-shot",
        backbone=backbone,
        prompts=prompts,
        engine=engine,
        skip_unreadable=skip_unreadable,
    )
    show_table(labels)
    lesson.table(labels.assign(backbone=bank.backbone), "07_predictions")
else:
    print("Not run: this needs the model. Set `folder` or use_model = True above.")

# %% [markdown]
# ## 6. So, does it help?
#
# First the images that deserve your own eyes: those that `adaptation` gets wrong, and then those of which it is least sure. With labels, the answers are
# those of the table above, in its first order. Without, each has its runner-up too. A wrong answer is sometimes a wrong label.

# %%
looked_at = "zero-shot" if method_class(adaptation).needs.label else adaptation  # never an oracle
if bank.is_labelled:
    answers = scored[scored.method == looked_at].sort_values(["correct", "confidence"])
    answers = answers.assign(label=answers.prediction_name)
    wrong = answers[~answers.correct]
    remarks = ("✗ it is " + answers.label_name).mask(answers.correct, "✓")
    lesson.table(wrong[["label", "confidence", "label_name"]].reset_index(), "07_wrong")
else:
    answers = tta_lib.predict_bank(bank, looked_at, top=2, seed=seed).dropna().set_index("path")
    answers, wrong = answers.sort_values("confidence"), []
    remarks = answers.confidence_2.map("{:.0%} ".format) + answers.label_2

captions = {
    path: f"{path}\n{row.confidence:.0%} {row.label}\n{remarks[path]}"
    for path, row in answers.head(max(12, len(wrong))).iterrows()
}
title = f"The {'wrong' if len(wrong) >= 12 else 'wrong and the least sure'} images, for {looked_at}"
figure = own_images.image_grid(dataset, captions, title)
lesson.figure(figure, "07_look_first", bank, "Above each: its file and the answer.")

# %%
if bank.is_labelled:
    print(meaning(next(results[results.method == adaptation].itertuples())))
    which = " in the first order" * (len(run.correct(looked_at)) > 1)
    print(f"{looked_at} gets {len(wrong)} of {len(answers)} labelled images wrong{which}.")
    print("The table `wrong` lists them all.")
else:
    plain = tta_lib.predict_bank(bank, "zero-shot").dropna().set_index("path").loc[answers.index]
    print(f"{adaptation} changes {(plain.label != answers.label).sum()} of {len(answers)} answers.")
    print("Only labels can say whether that helps. Label a random sample, and set `known`.")

# %% [markdown]
# ## Summary
#
# Check the data, compare on a labelled sample, look at what changed, and only then label the rest. Lesson 08 shows how a few labels of your own mend
# the other answers. The manual gives the same steps as commands, for
# [your images](../docs/own-data.md) and for [your methods](../docs/own-methods.md).
#
# [← Lesson 06](06_beyond_the_papers.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 08 →](08_few_labels.ipynb)
