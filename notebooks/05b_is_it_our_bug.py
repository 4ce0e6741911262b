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
# **What you will find.** Our code gives the printed accuracy of the plain model and of two known methods, to within a point. It
# accounts for none of SURE's printed gain, and under the kindest reading for about half.
#
# ![Each printed gain, split into prompts, views, the method, and what is unexplained](../outputs/lessons/figures/05b_printed_gains.png)
#
# The SURE paper prints 77.75% on Flowers102, and lesson 04 got about 67%. When a reproduction fails, the likeliest cause is the
# person who ran it. So before we say anything about the paper, we test ourselves, in three steps that work for any reproduction:
#
# 1. Match the plain model.
# 2. Match methods that others have reproduced, each run as its authors ran it.
# 3. Split each printed gain into the parts that we can account for, and what is left.
#
# Everything here is on the papers' own model and data: CLIP ViT-B/16, and all 2,463 test images of Flowers102. Printed numbers
# are quoted from SURE's Table 2. Brackets are 95% intervals.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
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
    assert repository, "Set `repository` to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
from tta_lib.course import Saver

lesson = Saver(out)  # captions each figure, and saves the results if `out` is set

# %%
import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
import torch
from torch import Tensor

import tta_lib
from tta_lib.course import check, check_prediction, show_table
from tta_lib.report import controls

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
# One match can be luck. Lesson 05 tries three more datasets, and only `ensemble-7-raw` fits all four. The papers do not say so, but we
# take it to be the prompts of their plain model.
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
# come within a point. So the code that they share with SURE works. SURE itself stays more than ten points short.
#
# ## 3. What is each printed gain made of?
#
# A paper's gain is its method's accuracy less that of its plain model. We walk from the one to the other, and change one thing at each step:
#
# | Step | From | To |
# |---|---|---|
# | **prompts** | our plain model, with the prompts of section 1 | the same, with the method's prompts |
# | **views** | that | the mean of its most confident views (lesson 01), if the method takes several |
# | **method** | that | the method, in our hands |
# | **unexplained** | | whatever the printed gain has beyond those three |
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
# misprint (lesson 04).


# %%
def pooled_accuracy(task: tta_lib.Bank) -> float:
    """Entropy selection. With one view there is nothing to select, and it is the plain model."""
    logits = task.logit_scale * task.features @ task.text_features.T
    entropy = torch.special.entr(logits.softmax(dim=2)).sum(dim=2)
    kept = entropy.argsort(dim=1)[:, : max(1, task.views // 10), None]
    answers = logits.take_along_dim(kept, dim=1).mean(dim=1).argmax(dim=1)
    return 100 * float((answers == task.labels).double().mean())


kindest = {"sure": ("sure", {"denominator": False})}
runs = {name.upper(): run for name, run in with_own.items()}
runs["SURE, kindest reading"] = tta_lib.compare(tasks["dataset+cupl"], kindest, orders=1, seed=seed)

rows = {}
for label, run in runs.items():
    walk = [plain_accuracy(tasks["ensemble-7-raw"]), plain_accuracy(run.bank)]
    walk += [pooled_accuracy(run.bank), run.results().accuracy[0]]
    printed_gain = printed[run.names[0]] - printed["zero-shot"]
    steps = pd.Series(walk).diff().tolist()[1:]
    rows[label] = [*steps, printed_gain - sum(steps), printed_gain]
parts = pd.DataFrame(rows, ["prompts", "views", "method", "unexplained", "printed gain"]).T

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
# For SURE we can account for none of the gain, and under the kindest reading for about half. Could views be the rest? The RTA paper prints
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
# ## Summary
#
# - Check the plain model first, then a known method, and only then the new one. Run each under its own protocol.
# - We can account for the printed numbers of the plain model, TDA and DPE. We cannot account for SURE's.
# - That does not show that the number is wrong. The controls clear the code that SURE shares with them, and lesson 04 checks its own code
#   against the equations. Its authors' code may still do something that their text leaves out, or that we have misread.
#
# To do the same on another benchmark, see [`--protocol authors`](../docs/cli.md#the-authors-protocols).
#
# [← Lesson 05](05_sure_benchmarks.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 06 →](06_beyond_the_papers.ipynb)
