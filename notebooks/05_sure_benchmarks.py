# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 05 · SURE's tables, rerun
#
# [← Lesson 04](04_sure_graph_evolution.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 05b →](05b_is_it_our_bug.ipynb)
#
# **What you will find.** Each of SURE's tables, rerun, with a verdict on the claims that rest on it: as the paper is printed, and at its
# kindest reading. The picture has the recorded run's gains, one part of SURE at a time.
#
# ![SURE's gain on zero-shot on each stream of the recorded run, one part at a time](../outputs/laptop/figures/05_ablation.png)
#
# Lesson 04 explained Semantic Uncertainty Regularization (SURE). Here we fill in the paper's tables, with its baselines rerun
# on the same features and prompts, and judge each claim by the table that it rests on. Lesson 03b introduces the groups of
# datasets and most of the baselines. Four are new here: R-TPT is a robust form of Test-time Prompt Tuning (TPT), TPS
# (Test-time Prototype Shifting) tunes the prototypes in its place, and SaLS (Sample-adaptive Logit Scaling) rescales its logits.
# TTL (Test-Time Low-rank adaptation) tunes the image encoder, so it needs the images themselves.
#
# **How to read a table.** The grid in view is *measured*, on the backbone that its heading names.
# Rows and columns that did not run are left out, and a line below the table names them. The paper's printed numbers are *quoted*, and folded away
# below; they stand beside ours only where the backbone and the whole test split are the same. Elsewhere, compare the
# *differences between rows*.
#
# **Parameters.** This notebook loops over every bank of a **profile**, a named set of values that the
# [manual](../docs/notebooks.md#parameters) describes. Each section lists some **variants**, which are methods with their options, and
# asks for a table of them. A variant's answers are computed once and stored, so every table, figure and claim is a query over the same answers.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
profile = "sample"  # sample, laptop or paper
data = None  # the folder of datasets, for laptop and paper
out = None  # a folder for figures and tables; None only shows them
changes = {}  # to the profile's values, such as {"orders": 5, "answers": "my-answers"}

# %% tags=["install"]
import importlib.util
import subprocess
import sys

repository = ""  # the project's git address
if not importlib.util.find_spec("tta_lib"):
    assert repository, "Set `repository` to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
from tta_lib.reproduce.lesson import Reproduction

lesson = Reproduction(profile=profile, data=data, out=out, **changes)

# %% tags=["plan"]
import pandas as pd
import torch
from torch import Tensor

from tta_lib import Bank
from tta_lib.course import check, check_prediction, say, show_table
from tta_lib.data import load_templates
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.report import charts, controls, tables
from tta_lib.reproduce.experiments import Variant
from tta_lib.reproduce.readings import every_reading, kindest_reading

settings = lesson.settings

# On two classes the library runs SURE without its graph, so there is nothing to test.
multi_view = [bank for bank in lesson.banks("views") if len(bank.class_names) > 2]
# A stream adds nothing where a multi-view bank already has all of its images.
covered = {(bank.name, bank.backbone, len(bank)) for bank in multi_view}
streams = [
    b
    for b in lesson.banks("stream") + lesson.banks("features")
    if (b.name, b.backbone, len(b)) not in covered and len(b.class_names) > 2
]
if settings.profile == "sample":  # which should be quick
    multi_view = [bank for bank in multi_view if not bank.synthetic]
    # Lessons 04 and 05b run the whole stream.
    streams = [bank.subset(settings.stream_images or 500, settings.seed) for bank in streams]
centres = streams or [bank.take(views=1) for bank in multi_view if not bank.synthetic]


def with_papers_prompts(bank: Bank) -> Bank:
    """A feature file keeps its own, and so does a bank whose prompts would take too long."""
    found = lesson.reprompted(bank, settings.sure_prompts)
    return found if isinstance(found, Bank) else bank


streams, multi_view = (list(map(with_papers_prompts, banks)) for banks in (streams, multi_view))
natural, cross = (
    [b for b in streams + multi_view if b.family == kind]
    for kind in ("natural shift", "cross-domain")
)

# %% [markdown]
# ## 1. Tables 5 and 6: the protocol
#
# These hold no results. They come from the library's list of benchmarks and from open_clip's templates.

# %%
protocol = pd.DataFrame(BENCHMARKS.values()).query("family != 'multi-label'")[
    ["family", "name", "classes", "images"]
]
protocol = protocol.rename(columns={"name": "dataset", "images": "test images"})
show_table(protocol)
lesson.table(protocol, "sure_table05")
templates = pd.DataFrame({"template": load_templates("ensemble-80")})
show_table(templates.head())
lesson.table(templates, "sure_table06")

# %% [markdown]
# ## 2. Tables 1 and 2: SURE against other methods
#
# In the recorded run, on more data: [Table 1](../outputs/laptop/tables/sure_table01.md), [Table 2](../outputs/laptop/tables/sure_table02.md).
#
# **Controls first.** Do we get the baselines' printed numbers? For that each must run as its authors ran it, with their prompts.
# Lesson 05b goes through this table on one dataset. BCA's prompts are not known, so it has the basic one.

# %%
benchmarks = [bank for bank in streams or multi_view if bank in cross and bank.benchmark]
published = {
    name: Variant(name, prompts="authors") for name in ("zero-shot", "tda", "dpe", "bca", "sure")
}
if runs := lesson.runs(benchmarks, published):
    show_table(table := controls.beside_printed(runs).drop(columns="protocol"))
    lesson.table(table, "05_controls")
if settings.profile == "sample":
    lesson.show_recorded("05_controls")

# %% [markdown]
# The papers do not say which prompts their plain model has. This table of five candidates is how we chose, and lesson 05b reads it.

# %%
candidates = ["basic", "ensemble-7-raw", "ensemble-80", "dataset", "dataset+cupl"]
runs = [
    run
    for name in candidates
    for run in lesson.runs(benchmarks, {"zero-shot": Variant("zero-shot", name)})
]
if runs:
    lesson.table(controls.beside_printed(runs).drop(columns="protocol"), "05_plain_models")

# %% [markdown]
# **Which SURE?** The paper leaves choices open, and each set of them is a **reading**. Its prototypes may have been kept in half precision,
# as CLIP's features are on a GPU. Eq. 9's denominator may be a misprint, and its sum can be read in two ways (lesson 04). Eq. 1 may score
# an image against the frozen text. We try every reading on *validation* images and keep the kindest. The tables then show that one
# beside the reading as printed. Lesson 05b explains the figure.

# %% tags=["plan"]
readings = every_reading(
    precision=["float32", "float16"],
    denominator=[True, False],
    edges=["mutual", "incoming"],
    against=["prototypes", "text"],
)
readings += [{"threshold": 0.4}, {"neighbours": 4}]
validation = list(map(with_papers_prompts, lesson.banks("tuning")))
kindest = kindest_reading(
    lesson, "SURE", readings, validation, [b for b in streams if b in cross and b.benchmark]
)

# %% [markdown]
# **Now the fair comparison.** Every method gets the same prompts, which are the paper's 80 templates, and is offered the same views. SURE takes only the centre one, as its paper says; `SURE, pooled` takes them
# all, and `entropy` is that row's control. The baselines get their authors' values for each benchmark. Those were
# chosen with no stated validation split, so we also run TDA with one setting throughout.
# Across domains, TDA and DPE take the centre view alone, as their authors run them; their `pooled` rows take all.

# %% tags=["plan"]
rivals = {
    "zero-shot": "zero-shot",
    "TPT": "tpt",
    "R-TPT": "r-tpt",
    "TTL": "ttl",
    "TPS": "tps",
    "MTA": "mta",
    "ZERO": "zero",
    "ZERO, keeping 10%": Variant("zero", keep=0.1),
    "TDA": "tda",
    "TDA, alpha 2 and beta 5": Variant("tda", alpha=2, beta=5),
    "DPE": "dpe",
    "BCA": "bca",
    "entropy": "entropy",
    "SURE, pooled": Variant("sure", views="pooled"),
    "SURE": "sure",
    "SURE, kindest": Variant("sure", **kindest),
}
across_domains = {
    "TDA": Variant("tda", first_views=1),
    "TDA, alpha 2 and beta 5": Variant("tda", first_views=1, alpha=2, beta=5),
    "DPE": Variant("dpe", first_views=1),
    "TDA, pooled": Variant("tda", views="pooled"),
    "DPE, pooled": Variant("dpe", views="pooled"),
    "TDA, own prompts": Variant("tda", prompts="authors"),
    "DPE, own prompts": Variant("dpe", prompts="authors"),
}
lesson.paper_table("sure_table01", "natural shifts", natural, rivals)
lesson.paper_table("sure_table02", "across domains", cross, rivals | across_domains)

# %%
if settings.profile == "sample":
    lesson.show_recorded("sure_table02", backbone="ViT-B/16")

# %% [markdown]
# **What to notice.** Where a bank has many views, first see how much `entropy` gains. A method that pools views must be
# judged by what it adds to that.
#
# ## 3. Table 3: what does it cost?
#
# In the recorded run, on more data: [Table 3](../outputs/laptop/tables/sure_table03.md).
#
# We time the adaptation alone, on one thread of this machine (prompt tuning may use more), with the features already
# encoded. Other work on the machine inflates it, so read orders of magnitude. The paper's times are on a GPU and
# include the encoder, which costs as many times more as a method reads views.

# %% tags=["plan"]
timed = {row: rivals[row] for row in ["zero-shot", "TPT", "MTA", "DPE", "BCA", "ZERO", "SURE"]}
metrics = ["seconds for each image", "accuracy", "gain"]
lesson.paper_table(
    "sure_table03", "time, without the encoder", natural or cross, timed, metrics, in_blocks=False
)

# %% [markdown]
# ## 4. Tables 4, 7 and 8: the parts, and the order of the stream
#
# In the recorded run, on more data: [Table 4](../outputs/laptop/tables/sure_table04.md), [Table 7](../outputs/laptop/tables/sure_table07.md), [Table 8](../outputs/laptop/tables/sure_table08.md).
#
# Lesson 04 explains how we read the ablation's rows.

# %% tags=["plan"]
parts = {
    "zero-shot": "zero-shot",
    "ProtoOnly": "proto-only",
    "with the graph": Variant("sure", reliability=False, propagate=False),
    "and reliability": Variant("sure", propagate=False),
    "SURE": "sure",
    "ProtoOnly, kindest": Variant("proto-only", **kindest),
    "and reliability, kindest": Variant("sure", propagate=False, **kindest),
    "SURE, kindest": Variant("sure", **kindest),
}
lesson.paper_table("sure_table04", "one part at a time", natural + cross, parts)

# %% [markdown]
# The paper's ± is the standard deviation between three runs. It says how much the *order* matters, and nothing about how
# much the accuracy would change on other *images*. The brackets beside an accuracy cover both.

# %% tags=["plan"]
repeated = {row: parts[row] for row in ["zero-shot", "SURE", "SURE, kindest"]}
metrics, orders = (
    ["accuracy", "SD between orders"],
    max(2, settings.orders),
)  # a deviation needs two
lesson.paper_table(
    "sure_table07", "between orders, natural shifts", natural, repeated, metrics, orders=orders
)
lesson.paper_table(
    "sure_table08", "between orders, across domains", cross, repeated, metrics, orders=orders
)

# %% [markdown]
# ## 5. Table 9: the prompts
#
# In the recorded run, on more data: [Table 9](../outputs/laptop/tables/sure_table09.md).
#
# New prompts need the text encoder, but no image is encoded again. CoOp (Context Optimization; Zhou et al., 2022) learns its
# prompt from labelled images.


# %% tags=["plan"]
def prompted(bank: Bank) -> dict:
    return {
        "zero-shot": "zero-shot",
        "SURE, basic": Variant("sure", prompts="basic"),
        "SURE, CoOp": Variant("sure", prompts=lesson.coop(bank)),
        "SURE, ensemble": Variant("sure", prompts="ensemble-80"),
    }


banks = [
    bank for bank in dict.fromkeys(natural + streams) if bank.fingerprint and not bank.synthetic
]
lesson.paper_table("sure_table09", "other prompts", banks, prompted)

# %% [markdown]
# ## 6. Table 10: calibration
#
# In the recorded run, on more data: [Table 10](../outputs/laptop/tables/sure_table10.md).
#
# The expected calibration error (ECE) is defined in lesson 04; lower is better. SaLS only stretches TPT's logits, so its accuracy must equal TPT's.

# %% tags=["plan"]
calibrated = {"zero-shot": "zero-shot", "TPT": "tpt", "C-TPT": "c-tpt", "SaLS": "sals"}
calibrated |= {
    row: parts[row] for row in ["ProtoOnly", "SURE", "ProtoOnly, kindest", "SURE, kindest"]
}
lesson.paper_table("sure_table10", "calibration", natural + cross, calibrated, ["accuracy", "ECE"])

# %% [markdown]
# ### Exercise 05.1 · Implement
#
# Write the ECE, as a share. The bins $B_m$ cut the confidences from 0 to 1 into equal parts, and each includes its
# upper edge. There are $N$ images, and acc and conf are a bin's accuracy and mean confidence.
#
# $$\text{ECE} = \sum_m \frac{|B_m|}{N} \left|\operatorname{acc}(B_m) - \operatorname{conf}(B_m)\right| \tag{SURE 14}$$


# %%
def expected_calibration_error(confidences: Tensor, correct: Tensor, bins: int) -> float:
    """Each answer's confidence (images,), and whether it is right, as booleans (images,)."""
    # BEGIN SOLUTION
    bin_of = (confidences * bins).ceil().long()
    gaps = torch.bincount(bin_of, weights=correct.float() - confidences)
    return float(gaps.abs().sum() / len(correct))
    # END SOLUTION


check("calibration error", expected_calibration_error)

# %% [markdown]
# ### Exercise 05.2 · Break it and explain
#
# A classifier with five classes is right on only one of these five images. Give five confidences that earn it an
# ECE of 0, without revealing which answer is the right one. Then explain why Table 10 shows accuracy beside ECE.

# %%
one_in_five = torch.tensor([True, False, False, False, False])

stated = [0.2] * 5  # SOLUTION

check("calibrated but useless", stated, one_in_five)

# %% [markdown] tags=["solution"]
# **Answer.** Guessing, and saying so, is perfectly calibrated. ECE asks whether confidence is honest on average,
# and not whether the answers are good, or whether confidence tells good ones from bad. A method can lower it just
# by doubting everything.

# %% [markdown]
# ### Exercise 05.3 · Predict, then run
#
# With a threshold of 1, SURE never updates anything. Is its mean confidence then `"lower"` than zero-shot's, the
# `"same"`, or `"higher"`?

# %%
guess = "lower"  # SOLUTION

few = next(filter(lesson.is_here, streams + multi_view)).subset(200, settings.seed)
(trial,) = lesson.runs([few], {"frozen": Variant("sure", threshold=1)}, orders=1)
change = (trial.outcomes["frozen"].confidence - trial.outcomes["zero-shot"].confidence).mean()
outcome = "same" if abs(change) < 1e-6 else "lower" if change < 0 else "higher"
check_prediction(guess, outcome, ["lower", "same", "higher"], name="prediction 05.3")

# %% [markdown] tags=["solution"]
# **Answer.** Lower. The graph is built from the text alone, and Eq. 10 hands the favourite's probability to its
# neighbours from the first image on. That helps a model that is too sure and hurts one that is not, so a change
# in ECE need not come from adaptation at all.

# %% [markdown]
# ## 7. Figure 3: do the settings matter?
#
# One setting changes at a time. We use validation features where the profile has them. Nothing in the library is chosen
# from this sweep.

# %%
swept = lesson.banks("tuning") or [
    bank.take(views=1) for bank in (streams or natural + cross) if not bank.synthetic
]
grids = {
    "threshold": [n / 10 for n in range(1, 10)],
    "neighbour_multiple": range(1, 11),
    "window": range(1, 11),
}
tried = {
    f"{option} {value}": Variant("sure", **{option: value})
    for option, grid in grids.items()
    for value in grid[:: settings.sweep_step]
}

sweep = lesson.results(swept, tried, orders=1)
sweep[["option", "value"]] = sweep.method.str.split(expand=True)
lesson.table(sweep := sweep.astype({"value": float}).assign(method="SURE"), "sure_figure03")
one_order = "One order, so the bands, which are paired 95% intervals, cover the images alone."
lesson.figure(
    charts.sensitivity(sweep, "SURE's three settings"),
    "sure_figure03",
    tables.sizes(sweep),
    one_order,
)

best = sweep.loc[sweep.gain == sweep.gain.max()].iloc[0]
say(
    f"The best of these {len(sweep)} runs is {best.gain:+.2f} points from zero-shot ({best.dataset}, {best.option} {best.value:g})."
)

# %% [markdown]
# **What to notice.** A flat line is often called robustness. But a method that changed nothing would be perfectly flat,
# so read each line's distance from zero before its slope.
#
# ## 8. Lessons 04 and 06, on every stream
#
# Those lessons follow one stream. Here are their main questions on all of them. First, which of SURE's parts help?

# %%
lesson.table(ablation := lesson.results(streams or multi_view, parts), "05_ablation")
drawn = ablation[ablation.method != "zero-shot"]
figure = charts.intervals(drawn, "gain", "SURE, one part at a time", "gain on zero-shot, points")
lesson.figure(figure, "05_ablation", tables.sizes(ablation), "Bars are paired 95% intervals.")
if settings.profile == "sample":
    lesson.show_recorded("05_ablation", method="SURE")

# %% [markdown]
# Would it help to let the prototypes move, and how wide is the gap between images and texts?

# %%
counts = {str(count): Variant("sure", prior_count=count) for count in settings.prior_counts}
moving = lesson.results(centres, counts, orders=1)
lesson.table(
    moving := moving.assign(prior_count=moving.method.astype(float), method="SURE"),
    "05_prior_count",
)
title = "Letting the prototypes move"
figure = charts.curves(
    moving, "prior_count", "gain", title, "gain on zero-shot, points", log_x=True
)
lesson.figure(figure, "05_prior_count", tables.sizes(moving), one_order)

gaps = []
for bank in (bank.subset(1000, settings.seed) for bank in centres if lesson.is_here(bank)):
    features, others = bank.centres(), bank.labels[:, None] != bank.labels
    cosines = {
        "mean cosine to own text": (features * bank.text_features[bank.labels]).sum(dim=1),
        "mean cosine to images of other classes": (features @ features.T)[others],
    }
    gaps.append(bank.identity() | {name: float(each.mean()) for name, each in cosines.items()})
show_table(pd.DataFrame(gaps))
lesson.table(pd.DataFrame(gaps), "05_modality_gap")

# %% [markdown]
# And how does our own `sure-plus` do? It is not from the paper. Here TDA has one setting for every dataset, as `sure-plus` does.
# [The manual](../docs/our-methods.md) has its results on more streams.

# %%
contenders = {
    "zero-shot": "zero-shot",
    "sure": "sure",
    "tda": Variant("tda", alpha=2, beta=5),
    "sure-plus": "sure-plus",
}
lesson.table(ours := lesson.results(centres, contenders, join=True), "05_sure_plus")
figure = charts.intervals(
    ours.query("method != 'zero-shot'"),
    "gain",
    "Adapting along a stream, from the centre view alone",
    "gain on zero-shot, points",
)
lesson.figure(
    figure,
    "05_sure_plus",
    tables.sizes(ours),
    f"Orders averaged: {settings.orders}. Bars are paired 95% intervals.",
)

# %%
if settings.profile == "sample":
    lesson.show_recorded("05_sure_plus", method="sure-plus")

# %% [markdown]
# ## Summary
#
# Below each table are the claims that rest on it, with a verdict by a fixed rule. `tta reproduce` gathers them into `claims.md`.
#
# [← Lesson 04](04_sure_graph_evolution.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 05b →](05b_is_it_our_bug.ipynb)
