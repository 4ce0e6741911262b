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
# **What you will find.** In the recorded run SURE does not beat zero-shot on the papers' own test sets. Two known baselines, run by
# the same code, match their printed numbers on three of the four.
#
# ![SURE's gain on zero-shot on each stream of the recorded run, one part at a time](../outputs/laptop/figures/05_ablation.png)
#
# Lesson 04 explained Semantic Uncertainty Regularization (SURE). Here we fill in the paper's tables, with its baselines rerun
# on the same features and prompts, and record the evidence for a verdict on each claim. Lesson 03b introduces the groups of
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
# [manual](../docs/notebooks.md) describes. A parameter that is left as `None` takes the profile's value.
#
# **To start.** In a checkout, `make lab` opens this notebook. On Colab or any other Jupyter, upload it, check that
# `repository` in the second code cell holds the project's git address, and run the cells in order. That cell
# installs the library. The [glossary](../docs/glossary.md) collects every term and symbol.

# %% tags=["parameters"]
profile = "sample"  # sample, laptop or paper
data = None  # the folder of datasets, for laptop and paper
backbone = None  # the model that encodes `data`
engine = None  # how that model is run
device = "auto"  # or "cpu", "cuda" or "mps"
out = None  # a folder for figures and tables; None only shows them
pieces = None  # the folder of earlier runs' results, which `tta reproduce` gives
progress = None  # whether to show progress bars
seed = None  # for everything random
images = None  # the most images of a dataset with ImageNet's classes
other_images = None  # of any other dataset
stream_images = None  # of a stream
encode_minutes = None  # the time for encoding on a CPU
regression_set = None  # the folder of RTA's training images
views = None  # of each image
min_area = None  # the smallest crop, as a share of the image
flip = None  # whether views are mirrored
skip_unreadable = None  # whether to go on without broken files
plugin = None  # a file of your own methods; they join every comparison
orders = None  # shuffles of each stream
stream_kind = "shuffled"  # or bursts, dirichlet, sorted, few-classes or imbalanced
prior_counts = None  # the starting counts that section 8 tries
sweep_step = None  # above 1, sweeps skip values
prompt_limit = None  # the most prompts that one cell may send through the text tower
view_limit = None  # the most views of a bank that TTL may send through the image tower
extras = None  # a folder with the images of prepared banks, for TTL
sure_prompts = "ensemble-80"  # the paper's, for every bank that can be given them
cupl = None  # a folder with CuPL's DATASET.json, which DPE's authors use
coop = None  # a CoOp checkpoint for each backbone, for Table 9

# %% tags=["install"]
import importlib.util
import subprocess
import sys

repository = ""  # the project's git address
if not importlib.util.find_spec("tta_lib"):
    assert repository, "Set `repository` to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
import pandas as pd
import torch
from torch import Tensor

from tta_lib import Bank
from tta_lib.course import check, check_prediction, say, show_table
from tta_lib.data import load_templates
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.evaluate import accuracy_interval, paired_difference
from tta_lib.report import charts, controls
from tta_lib.report.means import order_deviation
from tta_lib.report.paper_tables import cell
from tta_lib.reproduce.lesson import Reproduction

lesson = Reproduction(
    "05",
    profile=profile,
    data=data,
    backbone=backbone,
    engine=engine,
    device=device,
    out=out,
    pieces=pieces,
    progress=progress,
    seed=seed,
    images=images,
    other_images=other_images,
    stream_images=stream_images,
    encode_minutes=encode_minutes,
    regression_set=regression_set,
    views=views,
    min_area=min_area,
    flip=flip,
    skip_unreadable=skip_unreadable,
    plugin=plugin,
    orders=orders,
    stream_kind=stream_kind,
    prior_counts=prior_counts,
    sweep_step=sweep_step,
    prompt_limit=prompt_limit,
    view_limit=view_limit,
    extras=extras,
    sure_prompts=sure_prompts,
    cupl=cupl,
    coop=coop,
)
settings = lesson.settings

# On two classes SURE has no graph to test, as lesson 04 shows.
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
checked = {
    bank: lesson.as_published(bank, ["zero-shot", "tda", "dpe", "bca", "sure"])
    for bank in streams or multi_view
    if bank.family == "cross-domain"
}
table = controls.beside_printed(run for each in checked.values() for run in each)
if len(table := lesson.with_earlier(table, "05_controls")):
    show_table(table)
if settings.profile == "sample":
    lesson.show_recorded("05_controls")

# %% [markdown]
# **Now the fair comparison.** Every method gets the same prompts, which are the paper's 80 templates, and is offered the same views. SURE takes only the centre one, as its paper says; `SURE, pooled` takes them
# all, and `entropy` is that row's control. The baselines get their authors' values for each benchmark. Those were
# chosen with no stated validation split, so we also run TDA with one setting throughout.
# Across domains, TDA and DPE take the centre view alone, as their authors run them; their `pooled` rows take all.

# %%
rivals = {
    "TPT": "tpt",
    "R-TPT": "r-tpt",
    "TTL": "ttl",
    "TPS": "tps",
    "MTA": "mta",
    "ZERO": "zero",
    "ZERO, keeping 10%": ("zero", {"keep": 0.1}),
}
rivals |= {
    "TDA": "tda",
    "TDA, alpha 2 and beta 5": ("tda", {"alpha": 2, "beta": 5}),
    "DPE": "dpe",
    "BCA": "bca",
}
rivals |= {"entropy": "entropy", "SURE, pooled": ("sure", {"views": "pooled"}), "SURE": "sure"}
rivals["SURE, no denominator"] = ("sure", {"denominator": False})
parts = {
    "ProtoOnly": "proto-only",
    "with the graph": ("sure", {"reliability": False, "propagate": False}),
    "and reliability": ("sure", {"propagate": False}),
}


def methods_on(bank: Bank) -> dict:
    methods = rivals | parts | {"C-TPT": "c-tpt", "SaLS": "sals"}
    if bank.family == "cross-domain" and bank.views > 1:
        for label in ("TDA", "TDA, alpha 2 and beta 5", "DPE"):
            name, values = methods[label] if "," in label else (methods[label], {})
            methods[label] = (name, values | {"views": "centre"})
        methods |= {"TDA, pooled": "tda", "DPE, pooled": "dpe"}
    return methods


main = lesson.trials(
    natural + cross, methods_on, in_blocks=False
)  # so that Table 3 times each step

rows = ["zero-shot", *rivals, "TDA, pooled", "DPE, pooled"]
lesson.paper_table("sure_table01", "natural shifts", main.on(natural).cells(rows))
lesson.paper_table("sure_table02", "across domains", main.on(cross).cells(rows))
if settings.profile == "sample":
    lesson.show_recorded("sure_table02", backbone="ViT-B/16")

# %%
readings = {"": "SURE", "Without Eq. 9's denominator": "SURE, no denominator"}
for reading, label in readings.items():
    lesson.evidence("sure-natural", main.on(natural).gains(label), reading)
    lesson.evidence("sure-cross", main.on(cross).gains(label), reading)
    for rival in ("TDA", "BCA", "DPE"):
        lesson.evidence(f"sure-beats-{rival.lower()}", main.on(cross).gains(label, rival), reading)
published = {
    bank: {name: run.correct(name) for run in runs for name in run.names}
    for bank, runs in checked.items()
}
for rival in ("tda", "dpe"):
    gains = main.on(cross).gains("SURE", f"{rival.upper()}, pooled")
    lesson.evidence(f"sure-beats-{rival}", gains, f"{rival.upper()} pooling its views")
    gains = {
        bank: paired_difference(right["sure"], right[rival])
        for bank, right in published.items()
        if {"sure", rival} <= set(right)
    }
    lesson.evidence(f"sure-beats-{rival}", gains, f"{rival.upper()} with its authors' prompts")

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

# %%
timed = ["zero-shot", "TPT", "MTA", "DPE", "BCA", "ZERO", "SURE"]
lesson.paper_table(
    "sure_table03",
    "time, without the encoder",
    main.on(natural or cross).cells(timed, "seconds for each image", "accuracy", "gain"),
)

# %% [markdown]
# ## 4. Tables 4, 7 and 8: the parts, and the order of the stream
#
# In the recorded run, on more data: [Table 4](../outputs/laptop/tables/sure_table04.md), [Table 7](../outputs/laptop/tables/sure_table07.md), [Table 8](../outputs/laptop/tables/sure_table08.md).
#
# Lesson 04 explains how we read the ablation's rows.

# %%
lesson.paper_table(
    "sure_table04", "one part at a time", main.cells(["zero-shot", *parts, *readings.values()])
)
lesson.evidence("sure-prototypes", main.gains("ProtoOnly"))
lesson.evidence("sure-reliability", main.gains("and reliability", "with the graph"))
for reading, label in readings.items():
    lesson.evidence("sure-propagation", main.gains(label, "and reliability"), reading)

# %% [markdown]
# The paper's ± is the standard deviation between three runs. It says how much the *order* matters, and nothing about how
# much the accuracy would change on other *images*. That is what the brackets beside an accuracy show.

# %%
repeated = main
if settings.orders == 1:  # a deviation needs two
    repeated = lesson.trials(natural + cross, {"SURE": "sure"}, orders=2)
for name, title, banks in [
    ("sure_table07", "natural shifts", natural),
    ("sure_table08", "across domains", cross),
]:
    runs = repeated.on(banks)
    cells = runs.cells(["zero-shot", "SURE"]) + runs.cells(["SURE"], "SD between orders")
    lesson.paper_table(name, f"between stream orders, {title}", cells)
lesson.evidence(
    "sure-stable",
    {run.bank: order_deviation(run.correct("SURE")) for run in repeated.on(cross).runs},
)

# %% [markdown]
# ## 5. Table 9: the prompts
#
# In the recorded run, on more data: [Table 9](../outputs/laptop/tables/sure_table09.md).
#
# New prompts need the text encoder, but no image is encoded again. CoOp (Context Optimization; Zhou et al., 2022) learns its
# prompt from labelled images.

# %%
cells, prompt_gains = [], {}
for bank in (bank for bank in natural + streams if bank.fingerprint and not bank.synthetic):
    checkpoints = dict(zip(lesson.backbone_names(), settings.coop, strict=False))
    answers = {}
    for label, source in {
        "basic": "basic",
        "CoOp": checkpoints.get(bank.backbone),
        "ensemble": "ensemble-80",
    }.items():
        task = lesson.reprompted(bank, source) if source else "no checkpoint; set coop"
        if isinstance(task, str):
            cells.append(cell(bank, f"SURE, {label}", "accuracy", task))
            continue
        run = lesson.compare(task, ["sure"], join=False)
        answers[label] = run.correct("sure")
        cells.append(
            cell(run.bank, f"SURE, {label}", "accuracy", accuracy_interval(answers[label]))
        )
    if {"basic", "ensemble"} <= set(answers):
        prompt_gains[run.bank] = paired_difference(answers["ensemble"], answers["basic"])

prompted = main.on(bank for bank in natural + streams if bank.fingerprint and not bank.synthetic)
lesson.paper_table("sure_table09", "other prompts", prompted.cells(["zero-shot"]) + cells)
lesson.evidence("sure-ensemble", prompt_gains)

# %% [markdown]
# ## 6. Table 10: calibration
#
# In the recorded run, on more data: [Table 10](../outputs/laptop/tables/sure_table10.md).
#
# The expected calibration error (ECE) is defined in lesson 04; lower is better. SaLS only stretches TPT's logits, so its accuracy must equal TPT's.

# %%
lesson.paper_table(
    "sure_table10",
    "calibration",
    main.cells(
        ["zero-shot", "TPT", "C-TPT", "SaLS", "ProtoOnly", *readings.values()], "accuracy", "ECE"
    ),
)
for reading, label in readings.items():
    gains = {run.bank: run.calibration_gain(label, "ProtoOnly") for run in main.on(cross).runs}
    lesson.evidence("sure-calibration", gains, reading)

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

frozen = {"frozen": ("sure", {"threshold": 1})}
trial = lesson.compare(
    (streams or multi_view)[0].subset(200, settings.seed), frozen, False, orders=1
)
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
settings_tried = {
    f"{option} {value}": ("sure", {option: value})
    for option, grid in grids.items()
    for value in grid[:: settings.sweep_step]
}

sweep = pd.concat(
    lesson.compare(bank, settings_tried, join=False, orders=1).results() for bank in swept
)
sweep[["option", "value"]] = sweep.method.str.split(expand=True)
sweep = sweep.astype({"value": float}).assign(method="SURE")
sweep = lesson.with_earlier(sweep, "sure_figure03")
lesson.figure(
    charts.sensitivity(sweep, "SURE's three settings"),
    "sure_figure03",
    lesson.about(swept, sweep),
    "One order. Bands are paired 95% intervals.",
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
ablation = pd.concat(run.results() for run in main.on(streams or multi_view).runs)
lesson.with_earlier(ablation.query("method == 'zero-shot'"), "05_zero_shot")
ablation = pd.concat(ablation[ablation.method == name] for name in [*parts, *readings.values()])
ablation = lesson.with_earlier(ablation, "05_ablation")
figure = charts.intervals(ablation, "gain", "SURE, one part at a time", "gain on zero-shot, points")
lesson.figure(
    figure,
    "05_ablation",
    lesson.about(streams or multi_view, ablation),
    "Bars are paired 95% intervals.",
)
if settings.profile == "sample":
    lesson.show_recorded("05_ablation", method="SURE")

# %% [markdown]
# Would it help to let the prototypes move, and how wide is the gap between images and texts?

# %%
counts = {str(count): ("sure", {"prior_count": count}) for count in settings.prior_counts}
moving = pd.concat(lesson.compare(bank, counts, False, orders=1).results() for bank in centres)
moving = moving.assign(prior_count=moving.method.astype(float), method="SURE")
moving = lesson.with_earlier(moving, "05_prior_count")
figure = charts.curves(
    moving,
    "prior_count",
    "gain",
    "Letting the prototypes move",
    "gain on zero-shot, points",
    log_x=True,
)
lesson.figure(
    figure,
    "05_prior_count",
    lesson.about(centres, moving),
    "One order. Bands are paired 95% intervals.",
)

gaps = []
for bank in (bank.subset(1000, settings.seed) for bank in centres):
    features, others = bank.centres(), bank.labels[:, None] != bank.labels
    cosines = {
        "mean cosine to own text": (features * bank.text_features[bank.labels]).sum(dim=1),
        "mean cosine to images of other classes": (features @ features.T)[others],
    }
    gaps.append(bank.identity() | {name: float(each.mean()) for name, each in cosines.items()})
show_table(lesson.with_earlier(pd.DataFrame(gaps), "05_modality_gap"))

# %% [markdown]
# And how does our own `sure-plus` do? It is not from the paper. Here TDA has one setting for every dataset, as `sure-plus` does.
# [The manual](../docs/our-methods.md) has its results on more streams.

# %%
contenders = {
    "zero-shot": "zero-shot",
    "sure": "sure",
    "tda": ("tda", {"alpha": 2, "beta": 5}),
    "sure-plus": "sure-plus",
}
ours = pd.concat(lesson.compare(bank, contenders).results() for bank in centres)
ours = lesson.with_earlier(ours, "05_sure_plus")
figure = charts.intervals(
    ours.query("method != 'zero-shot'"),
    "gain",
    "Adapting along a stream, from the centre view alone",
    "gain on zero-shot, points",
)
lesson.figure(
    figure,
    "05_sure_plus",
    lesson.about(centres, ours),
    f"Orders averaged: {settings.orders}. Bars are paired 95% intervals.",
)

# %%
if settings.profile == "sample":
    lesson.show_recorded("05_sure_plus", method="sure-plus")
lesson.keep_pieces()  # so that a later run on other datasets adds to these tables

# %% [markdown]
# ## Summary
#
# `tta reproduce` turns the evidence recorded here into `claims.md`, with a verdict on each claim by a fixed rule.
#
# [← Lesson 04](04_sure_graph_evolution.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 05b →](05b_is_it_our_bug.ipynb)
