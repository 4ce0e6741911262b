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
# Does test-time adaptation help *on your data*? Put some labelled images in a folder for each class, set `folder` below,
# and run the lesson. It checks the data, compares methods, shows which images changed, and labels a folder.
#
# Without `folder` it runs on a few photos from scikit-image, some under the synthetic small-object shift, with
# model-labelled classes. They show the steps, and are far too few to be evidence of anything.

# %% tags=["parameters"]
folder = None  # your images: one subfolder for each class
classes = None  # a file of names to use in place of the subfolders' own
backbone = None  # CLIP's "ViT-B/16", unless you name another, such as "siglip"
prompts = "basic"
adaptation = "entropy"  # the method to look at closely
plugin = None  # a file of your own methods; they join the comparison
views = None
min_area = 0.08  # the smallest crop, as a share of the image
flip = True  # False if a mirror image can have another label: text, arrows, left and right
skip_unreadable = False
orders = None
stream_kind = "shuffled"  # or sorted, or imbalanced
profile = "sample"
data = None
engine = None
device = "auto"
out = None  # a folder for figures and tables; None only shows them
progress = None
seed = None

# %%
import torch

import tta_lib
from tta_lib.evaluate import predict_folder
from tta_lib.lessons import open_lesson, say
from tta_lib.lessons.own_data import own_bank, own_dataset
from tta_lib.report import charts, inspection, own_images, tables

lesson = open_lesson(globals())
settings = lesson.settings

# %% [markdown]
# ## 1. Do we see your data as you do?
#
# The costliest mistakes are the quiet ones: names in the wrong order, broken files, one photo in two classes. This is the
# report of `tta check`. It decodes every image and needs no model.

# %%
dataset = own_dataset(lesson)
print(inspection.inspect_dataset(dataset, settings.backbones[0], settings.views))

# %% [markdown]
# **What to notice.** The model sees only the prompt. If a class is called `img_cls_03`, give it a real name with `classes`.
#
# Encoding is the slow step, and it is cached. Then look at some images under the names that we read for them.

# %%
bank = own_bank(lesson, dataset)
some = bank.subset(12, settings.seed)
captions = {
    path: bank.class_names[label]
    for path, label in zip(some.paths, some.labels.tolist(), strict=True)
}
lesson.figure(
    own_images.image_grid(dataset, captions, "Is each image under the right name?"),
    "07_classes",
    bank,
)

# %% [markdown]
# ## 2. How do you add a method?
#
# A **selector** gives each view a cost, and the lowest tenth are kept. This one prefers views with a wide margin between
# their two best classes. In a file passed as `plugin`, the same lines work for every lesson and command.


# %%
@tta_lib.register_selector("margin")
def margin(views: torch.Tensor, logits: torch.Tensor, boxes: torch.Tensor | None) -> torch.Tensor:
    best, second = logits.topk(2).values.T
    return second - best


# %% [markdown]
# **By hand.** The invented logits (5, 4, 0) have a margin of 1 and (3, 0, 0) have 3, so the second view costs less.

# %%
assert margin(torch.eye(2), torch.tensor([[5.0, 4, 0], [3, 0, 0]]), None).tolist() == [-1, -3]

# %% [markdown]
# ## 3. Does adaptation help?

# %%
run = lesson.compare(
    bank,
    list(
        dict.fromkeys(["zero-shot", settings.adaptation, "entropy", "margin", "mta", "tda", "sure"])
    ),
)
lesson.table(run.results(), "07_comparison")
figure = charts.intervals(
    run.results(), "gain", "What each method gains on your images", "gain on zero-shot, points"
)
lesson.figure(figure, "07_comparison", bank, "Bars are paired 95% intervals.")
say(
    f"On these {len(run.bank)} images, {tables.verdict(settings.adaptation, 'zero-shot', run.gain(settings.adaptation))}."
)

# %% [markdown]
# **What to notice.** If you choose the best of several methods here, its gain is flattered by that choice. Confirm it on
# images that played no part in choosing.
#
# ## 4. Which images changed?

# %%
answers = run.predictions().query("order == 0").set_index("path")
before, after = (
    answers[answers.method == name].sort_index() for name in ("zero-shot", settings.adaptation)
)
figure = own_images.confusion_matrix(
    {"zero-shot": before, settings.adaptation: after},
    bank.class_names,
    "Which classes are confused?",
)
lesson.figure(figure, "07_confusion", run.bank, "At most 12 classes are drawn.")

# %%
for change, changed in {
    "fixed": after.correct & ~before.correct,
    "broke": before.correct & ~after.correct,
}.items():
    say(f"`{settings.adaptation}` {change} {changed.sum()} of {len(changed)} images.")
    if changed.any():
        captions = ("was " + before.prediction_name + "\nnow " + after.prediction_name)[
            changed
        ].to_dict()
        lesson.figure(
            own_images.image_grid(dataset, captions, f"Images that {settings.adaptation} {change}"),
            f"07_{change}",
            run.bank,
        )

# %% [markdown]
# **What to notice.** Look for a pattern among the broken images. If a crop or a mirror can change their label, raise
# `min_area` or set `flip = False`.
#
# ## 5. How do you label new images?
#
# `tta predict FOLDER --classes A,B --out labels.csv` needs no labels and ignores the folders' names. Here is the same
# function, on the folder of one class, and on the centre view alone so that it is quick.

# %%
if model := lesson.model(like=bank):
    labels = predict_folder(
        (dataset.root / bank.paths[0]).parent,
        bank.class_names,
        method="zero-shot",
        backbone=model,
        prompts=settings.prompts,
        engine=settings.engine,
        skip_unreadable=settings.skip_unreadable,
    ).assign(backbone=model.name)
    lesson.table(labels, "07_predictions", labels.head(10))
else:
    say(
        "**Not run:** the examples are already encoded, so no model is loaded. Set `folder` above to run it."
    )

# %% [markdown]
# ## Summary
#
# Check the data, compare on a labelled sample, look at what changed, and only then label the rest. `docs/own-data.md` and
# `docs/own-methods.md` give the same steps as commands.
