# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 05b · Is it our bug?
#
# [← Lesson 05](05_sure_benchmarks.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 06 →](06_beyond_the_papers.ipynb)
#
# **What you will find.** A way to test a reproduction that has failed, before you blame the paper. Here it accounts for the printed
# numbers of the plain model and of two known methods, shows which controls miss, and finds how far each paper gets at its kindest.
#
# ![Each printed gain, split into prompts, views, the method, and what is unexplained](../outputs/lessons/figures/05b_printed_gains.png)
#
# The SURE paper prints 77.75% on Flowers102, and lesson 04 got about 67%. RTA, too, fell short in lesson 03. When a reproduction fails, the
# likeliest cause is the person who ran it. So test yourself first, in five steps that work for any paper:
#
# 1. Match the plain model, on more than one dataset.
# 2. Match methods that others have reproduced, each run as its authors ran it. Report the misses too.
# 3. Split each printed gain into the parts that you can account for, and what is left.
# 4. Check each stage of the new method, against something whose answer you know.
# 5. Try every reasonable reading of the paper, and choose among them on other images than the test set.
#
# What runs here is on the papers' own model, CLIP ViT-B/16, and mostly on the 2,463 test images of Flowers102. Tables that need more data are
# marked **recorded**: lessons 03b and 05 made them, on [the record's banks](../banks/README.md). Printed numbers are quoted from the two
# papers. Brackets are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
images = None  # a number takes that many of the bundled photos; None takes them all
stream_images = None  # a number takes that many flowers at random; None takes them all
orders = 2  # how many shuffles of the stream are averaged; a control takes at least two
seed = 0  # for everything random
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
import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from torch import Tensor

import tta_lib
from tta_lib.course import check, check_prediction, recorded, show_table
from tta_lib.report import charts, controls

sns.set_theme(style="whitegrid", palette="colorblind")
flowers = tta_lib.load_bank("sample:clip-stream").subset(stream_images, seed)
printed = {
    name: controls.printed_accuracy(name, flowers.benchmark, flowers.backbone)
    for name in ("zero-shot", "tda", "dpe", "sure")
}
printed

# %% [markdown]
# ## 1. Do we match the plain model?
#
# Zero-shot accuracy tests nearly everything that is not the method: the weights, the resizing, the list of images and their labels.
# But there is no single zero-shot accuracy, since it depends on the prompts. These five sets are all in common use:
#
# | Prompts | Each class's prototype is the mean of |
# |---|---|
# | `basic` | "a photo of a {class}." alone |
# | `ensemble-7-raw` | seven general templates, with each class's name spelt exactly as in the dataset's files |
# | `ensemble-80` | CLIP's 80 general templates |
# | `dataset` | a template written for this dataset: "a photo of a {class}, a type of flower." |
# | `dataset+cupl` | that, and about 30 sentences in which a language model describes the class (CuPL; Pratt et al., 2023) |
#
# Their prototypes are bundled, so we need no model.

# %%
prompt_sets = ["basic", "ensemble-7-raw", "ensemble-80", "dataset", "dataset+cupl"]
tasks = {name: tta_lib.with_prompts(flowers, name) for name in prompt_sets}


def plain_accuracy(task: tta_lib.Bank) -> float:
    """In percent, from the centre view."""
    answers = (task.features[:, 0] @ task.text_features.T).argmax(dim=1)
    return 100 * float((answers == task.labels).double().mean())


plain = [tta_lib.compare(task, ["zero-shot"]) for task in tasks.values()]
assert abs(plain_accuracy(tasks["basic"]) - plain[0].results().accuracy[0]) < 0.1
table = controls.beside_printed(plain).drop(columns="protocol")
show_table(table)
lesson.table(table, "05b_plain_model")

# %% [markdown]
# **What we saw.** Two of the five are within a quarter of a point of the printed 66.99, so our model and data are the papers'. And the
# prompts alone move the accuracy by seven points, which is more than most methods claim.
#
# One match can be luck, and here we have two. More datasets can tell them apart. Each cell below is our accuracy less the printed one, on a
# whole test split. It is **recorded**.

# %%
models = recorded("05_plain_models").query("backbone == 'ViT-B/16' and whole_split")
misses = models.pivot(index="prompts", columns="dataset", values="difference").loc[prompt_sets]
misses["worst miss"] = misses.abs().max(axis=1)
show_table(misses.reset_index())
fitting = misses.index[misses["worst miss"] < 1]
print(f"Within a point on every dataset: {', '.join(fitting) or 'none'}.")

# %% [markdown]
# The papers do not name their prompts, so this is an inference. We take the set with the smallest worst miss to be theirs.
#
# ### Exercise 05b.1 · Predict, then run
#
# The intervals above are about two points to either side. Suppose that the authors ran exactly our model, with our prompts, on the same
# 2,463 images. By how many points should chance make their zero-shot accuracy differ from ours?

# %%
guess = 0  # SOLUTION

their_order = torch.randperm(len(flowers)).tolist()
check_prediction(
    guess,
    abs(plain_accuracy(flowers.take(their_order)) - plain_accuracy(flowers)),
    name="prediction 05b.1",
)

# %% [markdown] tags=["solution"]
# **Answer.** By none. The interval says how the accuracy would vary on *other* images. On the same ones nothing is left to chance, so
# a difference has a cause, even if it lies inside the interval. Rounding moves a few images, and the order of a stream moves a few more.
# We therefore ask for a match within one point.

# %% [markdown]
# ## 2. Do we match the known baselines?
#
# Next we test the part of our code that runs a stream. For that we need **controls**: methods whose code is public, and whose numbers
# others have reproduced. We take TDA (Training-free Dynamic Adapter; Karmanov et al., 2024) and DPE (Dual Prototype Evolving; Zhang et
# al., 2024). Both keep a cache of confident images.
#
# A method's **protocol** is all that its authors chose around it: the prompts, the number of views, and its settings for each dataset.
# On Flowers102 all three methods take one view, and their prompts differ. We run each twice, with the basic prompt and with its own.

# %%
own_prompts = {"tda": "dataset", "dpe": "dataset+cupl", "sure": "ensemble-80"}

with_basic = tta_lib.compare(tasks["basic"], list(own_prompts), orders=1, seed=seed)
with_own = {
    name: tta_lib.compare(tasks[prompts], [name], orders=max(2, orders), seed=seed)
    for name, prompts in own_prompts.items()
}
table = controls.beside_printed([with_basic, *with_own.values()]).drop(columns="protocol")
table = table.sort_values("method", ascending=False, kind="stable")
show_table(table)
lesson.table(table, "05b_controls")

# %% [markdown]
# **What we saw.** With the basic prompt all three fall short, and it looks as if our code were broken. With their own prompts, TDA and DPE
# come within a point. SURE itself stays more than ten points short. Two orders are few, so the intervals here are wide.
#
# But one dataset, and two controls that we chose, prove little. A sceptic should ask for every control that was run. These are **recorded**, on four
# whole splits and with BCA (Bayesian Class Adaptation) too. We list each that misses by more than a point.

# %%
every_control = recorded("05_controls").query("whole_split and method != 'sure'")
every_control = every_control.dropna(subset="difference")
missed = every_control[every_control.difference.abs() > 1].sort_values("method", kind="stable")
show_table(missed.drop(columns=["whole_split", "images"]))
print(f"{len(every_control) - len(missed)} of {len(every_control)} controls are within a point.")

# %% [markdown]
# **How to read a miss.** Ask three things of each, in this order.
#
# - *Is the protocol known?* BCA's code and prompts were not available to us, so its row tests our guess at them. It cannot clear the harness,
#   and no verdict against BCA should be trusted far.
# - *Does the interval hold the printed number?* Most authors run one order. Where the order matters, as it does among EuroSAT's ten classes,
#   their number is one draw.
# - *Which way does it point?* A fault in the shared code would hardly make a control better than printed.
#
# What is left after those is unexplained, and [the record](../outputs/laptop/README.md#the-controls) says so.
#
# ## 3. What is each printed gain made of?
#
# A paper's gain is its method's accuracy less that of its plain model. We walk from the one to the other, and change one thing at each step:
#
# | Step | From | To |
# |---|---|---|
# | prompts | our plain model, with the prompts of section 1 | the same, with the method's prompts |
# | views | that | the mean of its most confident views (lesson 01), if the method takes several |
# | method | that | the method, in our hands |
# | unexplained | | whatever the printed gain has beyond those three |
#
# **By hand.** A paper prints 60 for its plain model and 68 for its method, a gain of 8. We measure 60, then 63, then 64, then 66. The parts
# are 3 for prompts, 1 for views and 2 for the method, which leaves 2 unexplained.
#
# ### Exercise 05b.2 · Implement
#
# Write that split. `ours` holds the four accuracies of the walk, in order.


# %%
def gain_parts(ours: Tensor, printed_gain: float) -> Tensor:
    """Accuracies (4,) -> the parts (4,): prompts, views, method and unexplained."""
    # BEGIN SOLUTION
    steps = ours[1:] - ours[:-1]
    return torch.cat([steps, printed_gain - steps.sum(dim=0, keepdim=True)])
    # END SOLUTION


check("gain parts", gain_parts)

# %% [markdown]
# We add a fourth row, as a kindness. Suppose that SURE had really used the strongest prompts here, and that Eq. 9's denominator were a
# misprint (lesson 04). Section 5 tries more readings.


# %%
def pooled_accuracy(task: tta_lib.Bank) -> float:
    """Entropy selection. With one view there is nothing to select, and it is the plain model."""
    logits = task.logit_scale * task.features @ task.text_features.T
    entropy = torch.special.entr(logits.softmax(dim=2)).sum(dim=2)
    kept = entropy.argsort(dim=1)[:, : max(1, task.views // 10), None]
    answers = logits.take_along_dim(kept, dim=1).mean(dim=1).argmax(dim=1)
    return 100 * float((answers == task.labels).double().mean())


kinder = {"sure": ("sure", {"denominator": False})}
runs = {name.upper(): run for name, run in with_own.items()}
runs["SURE, best prompts"] = tta_lib.compare(tasks["dataset+cupl"], kinder, orders=1, seed=seed)

rows = {}
for label, run in runs.items():
    start, prompted = plain_accuracy(tasks["ensemble-7-raw"]), plain_accuracy(run.bank)
    pooled, adapted = pooled_accuracy(run.bank), run.results().accuracy[0]
    printed_gain = printed[run.names[0]] - printed["zero-shot"]
    rows[label] = {
        "prompts": prompted - start,
        "views": pooled - prompted,
        "method": adapted - pooled,
        "unexplained": printed_gain - (adapted - start),
        "printed gain": printed_gain,
    }
parts = pd.DataFrame(rows).T

for label, run in runs.items():
    print(f"{label}: the method's own part is {run.gain(run.names[0])} points.")
    assert abs(parts.method[label] - run.gain(run.names[0]).value) < 0.1

# %%
figure, ax = plt.subplots(figsize=(9, 4), layout="constrained")
colours = [*sns.color_palette("colorblind", 3), "0.75"]
parts.drop(columns="printed gain").plot.barh(stacked=True, color=colours, width=0.6, ax=ax)
ax.plot(parts["printed gain"], range(len(parts)), "kD", label="the printed gain (quoted)")
ax.axvline(0, color="0.3")
ax.invert_yaxis()
ax.set(xlabel="points over the plain model", title="What each printed gain is made of")
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
lesson.figure(
    figure, "05b_printed_gains", flowers, "Parts left of zero are losses. Views add nothing here."
)

# %% [markdown]
# **What we saw.** For TDA and DPE almost nothing is unexplained. Most of their printed gain comes from better prompts, and a point or two
# from the method. That is no secret, as their code shows the prompts, but it is why our other lessons give every method the same ones.
#
# For SURE we can account for none of the gain, and with the best prompts for about half. Could views be the rest? The RTA paper prints
# 65.98 for entropy selection over 64 views of these flowers (quoted), which is below the plain model. So that is unlikely.
#
# ### Exercise 05b.3 · Break it and explain
#
# Can a method that does harm print a gain? Invent three accuracies, in percent: the plain model with a paper's baseline prompts, the plain
# model with the method's prompts, and the method. Make the printed gain at least 3 points while the method's own part is a loss. Then explain
# which row a reader should ask for.

# %%
three_accuracies = [67, 73, 71]  # SOLUTION

check("borrowed gain", three_accuracies)

# %% [markdown] tags=["solution"]
# **Answer.** The plain model with the *method's own* prompts and views. Without that row, a table cannot tell a good method from good
# prompts. It is the baseline of every gain that `tta evaluate` reports.

# %% [markdown]
# ## 4. Does each stage of RTA do its job?
#
# The controls above clear the code that runs a stream. RTA has three stages of its own: it makes views, ranks them with a regressor, and fuses the best.
# Each can be checked apart.
#
# **The views and the fusing.** Entropy selection and the ceiling use both, and no regressor. RTA's paper prints them, so they are controls.
# These **recorded** rows are on parts of each split, so compare the printed number with the interval.

# %%
view_controls = recorded("03b_controls").query("backbone == 'ViT-B/16' and method != 'zero-shot'")
inside = view_controls["printed (quoted)"].between(view_controls.ci_low, view_controls.ci_high)
show_table(view_controls.drop(columns=["whole_split", "prompts"]).assign(inside=inside))
print(f"{inside.sum()} of these {len(inside)} intervals hold the printed number.")

# %% [markdown]
# **The regressor.** It is trained to imitate a quantity that we can also compute exactly: minus the log of the top probability, over ImageNet's
# classes. That gives three tests. Do the trees follow this target on the images that they were trained on? If not, our training is broken. Do they on new
# photos? And would a *perfect* regressor, which is the target itself, beat entropy? If not, no mending of the regressor will.

# %%
photos = tta_lib.load_bank("sample:clip-flickr").subset(images, seed)
trees = tta_lib.evaluate.method_for(photos, "rta").selector
banks = {
    "the images that it was trained on": tta_lib.load_bank("sample:clip-regression"),
    "new photos": photos,
}
for name, bank in banks.items():
    top = (bank.logit_scale * bank.centres() @ bank.base_text_features.T).softmax(dim=1).amax(dim=1)
    kept = top >= (0 if bank is photos else 0.8)  # RTA trains on the confident images alone
    predicted, target = trees(bank.centres()[kept], None, None), -top[kept].log()
    follows = pd.Series(predicted).corr(pd.Series(target), method="spearman")
    print(
        f"On {name} ({len(target):,}), the regressor and its target have a rank correlation of {follows:+.2f}."
    )

rankings = {
    "entropy": "entropy",
    "RTA": "rta",
    "a perfect regressor": "max-prob-base",
    "random": "random",
}
table = tta_lib.compare(photos, rankings).results(baseline="entropy")
show_table(table.filter(regex="dataset|backbone|images|method|baseline|gain"))
lesson.table(table, "05b_rta_stages", photos)

# %% [markdown]
# **How to read this.** A high first correlation clears the training. A low second one puts the fault in what trees can learn from raw logits, which is
# the paper's choice, or our reading of it. And the perfect regressor's row is about the most that mending them could give.
#
# ## 5. Is there a kinder reading?
#
# A paper leaves choices open, and each set of them is a **reading**. A verdict on one reading may be a verdict on the reader. So list the choices,
# and run every combination. But the best of many runs is partly luck. So choose it on *validation* images, and score only that one on the test set.
#
# This figure shows them all at once. Each column is one reading, and the columns are sorted by their gain. Above is that gain. Below, a dot marks each choice
# in which the reading departs from the print. **Read along a row of dots.** If they gather at one end, that choice matters. If they are scattered, it does not.

# %%
readings = recorded("readings")
means = readings[readings.bank.isna() & (readings.backbone == "ViT-B/16")]
for paper, rows in means.query("role == 'validation'").groupby("paper"):
    figure = charts.readings(rows, f"{len(rows)} readings of {paper}")
    about = (
        f"Recorded. ViT-B/16, {rows.images.max():,} validation images: a {rows.dataset.iloc[0]}."
    )
    lesson.figure(figure, f"05b_readings_{paper.lower()}", about, "Bars are paired 95% intervals.")

# %% [markdown]
# Now the one test. Here are the reading as printed and the kindest one, on the test images, beside the paper's gain on the same datasets.

# %%
tested = means.query("role == 'test'")[
    ["paper", "reading", "images", "gain", "gain_low", "gain_high"]
]
benchmarks = ["Caltech101", "Flowers", "UCF101", "EuroSAT"]


def mean_printed_gain(method: str) -> float:
    ours, plain = (
        [controls.printed_accuracy(m, name, "ViT-B/16") for name in benchmarks]
        for m in (method, "zero-shot")
    )
    return (sum(ours) - sum(plain)) / len(benchmarks)


tested["printed gain (quoted)"] = tested.paper.str.lower().map(mean_printed_gain)
show_table(tested)
for paper, rows in tested.groupby("paper"):
    best = rows.iloc[-1]
    reach = "reaches" if best.gain_high >= best["printed gain (quoted)"] else "stays below"
    print(
        f"{paper} gains {rows.gain.iloc[0]:+.1f} as printed, and {best.gain:+.1f} at its kindest. That interval {reach} the printed gain."
    )

# %% [markdown]
# **What to notice.** Look at *how* a kind reading wins. One that lifts a loss to zero may only have switched the method off: half precision
# rounds SURE's updates away. That still matters, since it means that the loss was ours to doubt. It is not the paper's gain.
#
# ## Summary
#
# - Check the plain model first, then a known method, and only then the new one. Run each under its own protocol, and show the misses.
# - Test each stage of the new method against something whose answer you know.
# - Try the other readings, choose on validation images, and test once.
# - None of this shows that a printed number is wrong. It shows what we could not find. The authors' code may do something that their text leaves
#   out, or that every one of our readings has missed.
#
# To do the same on another benchmark, see [`--protocol authors`](../docs/cli.md#the-authors-protocols).
#
# [← Lesson 05](05_sure_benchmarks.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 06 →](06_beyond_the_papers.ipynb)
