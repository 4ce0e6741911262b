# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 03b · RTA's tables, rerun
#
# [← Lesson 03](03_rta_evaluation.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 04 →](04_sure_graph_evolution.ipynb)
#
# **What you will find.** In the recorded run the oracle gains much, as the paper says. RTA itself does not reach its printed gains,
# though small samples leave several verdicts open.
#
# ![Each claim's size in the papers, and as measured in the recorded run](../outputs/laptop/figures/claims.png)
#
# Lessons 01 to 03 explained Regression-based Test-Time Adaptation (RTA). Here we fill in the paper's tables, with its
# **baselines**, the rival methods, rerun on the same views and prompts. We also record the evidence for a verdict on each claim.
# The paper groups its datasets into **natural shifts** (ImageNet and four harder sets of its classes), **cross-domain** sets
# (ten other tasks, such as flowers and textures), and **multi-label** sets, whose images show several classes.
#
# **How to read a table.** The grid in view is *measured*, on the backbone that its heading names. Where the profile
# lacks the paper's datasets, others of the same kind stand in. Rows and columns that did not
# run are left out, and a line below the table names them. The paper's printed numbers are *quoted*, and folded away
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
confidence = 0.8  # the regressor's filter
rta_prompts = "ensemble-7"  # for the rows with an ensemble
view_counts = [8, 16, 32, 64]  # the numbers of views to try
row_counts = None  # for Figure 5
sweep_step = None  # above 1, sweeps skip values
prompt_limit = None  # the most prompts that one cell may send through the text tower
descriptions = None  # a folder with DATASET.json for AWT; without it, AWT uses the templates
extras = None  # a folder with what RLCF, DiffTPT and ML-TTA need beyond a bank

# %% tags=["install"]
import importlib.util
import subprocess
import sys

repository = ""  # the project's git address
if not importlib.util.find_spec("tta_lib"):
    assert repository, "Set `repository` to the git address that you got this notebook from."
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", f"git+{repository}"], check=True)

# %%
from pathlib import Path

import pandas as pd
from scipy.stats import pearsonr, spearmanr
from torch import Tensor

from tta_lib import Bank
from tta_lib.baselines.regressors import REGRESSORS
from tta_lib.baselines.zero import Zero
from tta_lib.course import check, check_prediction, show_source, show_table
from tta_lib.evaluate import mean_average_precision, method_for, paired_difference
from tta_lib.report import charts, controls
from tta_lib.report.paper_tables import cell
from tta_lib.report.view_analysis import describe_views
from tta_lib.reproduce import correlations, rta_studies
from tta_lib.reproduce.lesson import Reproduction

lesson = Reproduction(
    "03b",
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
    confidence=confidence,
    rta_prompts=rta_prompts,
    view_counts=view_counts,
    row_counts=row_counts,
    sweep_step=sweep_step,
    prompt_limit=prompt_limit,
    descriptions=descriptions,
    extras=extras,
)
settings = lesson.settings
natural, cross = (lesson.banks("views", family) for family in ("natural shift", "cross-domain"))
if settings.profile == "sample":  # which should be quick, and a synthetic shift is no evidence
    natural = [bank for bank in natural if not bank.synthetic]

# %% [markdown]
# ## 1. Tables 1, 2 and 11: entropy against the ceiling
#
# In the recorded run, on more data: [Table 1](../outputs/laptop/tables/rta_table01.md), [Table 2](../outputs/laptop/tables/rta_table02.md), [Table 11](../outputs/laptop/tables/rta_table11.md).
#
# Lesson 01 drew these. Table 1 is for the paper's ResNet, a convolutional network, and Table 2 for its transformer, so each
# backbone goes with its kind.

# %%
selectors = {"entropy": "entropy", "ceiling (oracle)": "ceiling", "RTA": "rta"}
tested = natural + [bank for bank in cross if bank.benchmark] or cross
# Banks may differ in their views, so each has its own counts.
counts = {bank: lesson.view_counts(bank)[0 if bank in tested else -1 :] for bank in natural + cross}
by_count = {
    (bank, n): lesson.trials([bank.take(views=n)], selectors)
    for bank in counts
    for n in counts[bank]
}


def ceiling_cells(banks: list, first: int = 0) -> list[dict]:
    cells = [c for bank in banks for c in by_count[bank, counts[bank][-1]].cells(["zero-shot"])]
    for bank in banks:
        for n in counts[bank][first:]:
            rows = {f"{name}, {n} views": name for name in ("entropy", "ceiling (oracle)")}
            cells += [c for c in by_count[bank, n].cells(rows) if c["method"] in rows]
    return cells


resnets = [bank for bank in natural if bank.from_resnet]
lesson.paper_table("rta_table01", "the ceiling, on ResNets", ceiling_cells(resnets))
lesson.paper_table(
    "rta_table02",
    "the ceiling, on other backbones",
    ceiling_cells([b for b in natural if b not in resnets]),
)
lesson.paper_table("rta_table11", "the ceiling across domains", ceiling_cells(cross, -1))

# %%
most = {bank: by_count[bank, counts[bank][-1]].runs[0] for bank in counts}
for key, banks in {"ceiling-natural": natural, "ceiling-cross": cross}.items():
    lesson.evidence(key, {bank: most[bank].gain("ceiling (oracle)", "entropy") for bank in banks})
lesson.evidence("entropy-helps", {bank: run.gain("entropy") for bank, run in most.items()})
lesson.evidence(
    "ceiling-grows",
    {
        bank: paired_difference(
            *(by_count[bank, n].runs[0].correct("ceiling (oracle)") for n in (64, 8))
        )
        for bank in counts
        if {8, 64} <= set(counts[bank])
    },
)

# %% [markdown]
# **Controls.** Before we judge RTA, do our crops give what others print? Entropy selection, ZERO (section 2) and the ceiling need no
# regressor. Here they run as their authors ran them, on whichever of the paper's cross-domain sets have 64 views. On a subset, a
# printed number should lie inside our interval about 19 times in 20.

# %%
checked = [
    run for bank in cross for run in lesson.as_published(bank, ["entropy", "zero", "ceiling"])
]
table = lesson.with_earlier(controls.beside_printed(checked), "03b_controls")
if len(table):
    show_table(table)
else:
    lesson.show_recorded("03b_controls")

# %% [markdown]
# ## 2. Tables 3 to 6: RTA against other methods
#
# In the recorded run, on more data: [Table 3](../outputs/laptop/tables/rta_table03.md), [Table 4](../outputs/laptop/tables/rta_table04.md), [Table 5](../outputs/laptop/tables/rta_table05.md), [Table 6](../outputs/laptop/tables/rta_table06.md).
#
# | Baseline | Idea | Remembers? |
# |---|---|---|
# | ZERO (Farina et al., 2024) | the confident views vote | no |
# | MTA, MeanShift for Test-time Augmentation | classify the densest cluster of the views | no |
# | TPT, Test-time Prompt Tuning, and its calibrated form C-TPT | one gradient step on the prompt, to lower entropy | no |
# | DiffTPT | TPT, with variations of the image from a diffusion model | no |
# | DynaPrompt | TPT on a buffer of prompts, which are kept for later images | yes |
# | AWT: Augment, Weight, Transport | match weighted views with weighted texts | no |
# | TDA, Training-free Dynamic Adapter | a cache of confident images | yes |
# | BCA, Bayesian Class Adaptation | running means of the prototypes and of how common each class is | yes |
# | DPE, Dual Prototype Evolving | a cache, and one gradient step on the prototypes | yes |
# | DMN, Dual Memory Networks | read each class out of a memory of confident images | yes |
# | RLCF, Reinforcement Learning with CLIP Feedback | tune the prompt towards the classes that a stronger model rewards | no |
# | ML-TTA, multi-label TTA | TPT that lets several classes be sure at once | no |
#
# The [manual](../docs/baselines.md) cites them. Each is a short file in `tta_lib/baselines/`. ZERO, for one, is this:

# %%
show_source(Zero.score)

# %% [markdown]
# ### Exercise 03b.1 · Break it and explain
#
# ZERO counts votes where RTA averages logits. Give logits for 3 kept views and 2 classes on which the vote
# chooses class 0 and the mean chooses class 1. Then explain when you would trust each.

# %%
split_vote = [[1, 0], [1, 0], [0, 9]]  # SOLUTION

check("outvoted", split_vote)

# %% [markdown] tags=["solution"]
# **Answer.** One very sure view outweighs two mild ones in a mean, and has one vote like any other. The mean is
# better if sure views are usually right. The vote is safer if crops are sometimes sure and wrong, which is ZERO's
# argument.

# %% [markdown]
# Now the single-label tables. Across domains, TDA takes the centre view alone, as its authors run it. RTA also
# appears under the other readings of lesson 03.


# %%
fusions = ["probabilities", "votes"]


def rivals(bank: Bank) -> dict:
    awt = {"descriptions": lesson.descriptions(bank)}
    methods = {
        "TPT": "tpt",
        "C-TPT": "c-tpt",
        "DiffTPT": "difftpt",
        "DynaPrompt": "dynaprompt",
        "TDA": ("tda", {"views": "centre"}) if bank in cross else "tda",
        "MTA": "mta",
        "ZERO": ("zero", {"keep": 0.1}),
        "BCA": "bca",
        "entropy": "entropy",
        "RTA": "rta",
    }
    for fuse in fusions:
        methods |= {
            f"{name}, {fuse}": (name.lower(), {"fuse": fuse}) for name in ("entropy", "RTA")
        }
    methods |= {
        "TPT+RTA": "tpt+rta",
        "AWT": ("awt", awt),
        "AWT+RTA": ("awt+rta", awt),
        "DPE": "dpe",
        "DPE+RTA": "dpe+rta",
    }
    return methods | {"SURE, pooled": ("sure", {"views": "pooled"}), "SURE+RTA": "sure+rta"}


main = lesson.trials(natural + cross, rivals)
rows = ["zero-shot", "TPT", "C-TPT", "DiffTPT", "DynaPrompt", "TDA", "MTA", "ZERO", "BCA"]
rows += ["entropy", "RTA"] + [f"RTA, {fuse}" for fuse in fusions]

reprompted = {bank: lesson.reprompted(bank, settings.rta_prompts) for bank in natural + cross}
ensembles = lesson.trials(
    [bank for bank in reprompted.values() if isinstance(bank, Bank)],
    {"entropy": "entropy", "ZERO": ("zero", {"keep": 0.1}), "RTA": "rta"},
    join=False,
)
ensemble_rows = {
    f"{name}, {Path(settings.rta_prompts).name}": name for name in ("zero-shot", "RTA")
}
for name, title, banks in [
    ("rta_table03", "natural shifts", natural),
    ("rta_table04", "across domains", cross),
]:
    cells = main.on(banks).cells(rows)
    for bank in banks:
        if isinstance(other := reprompted[bank], Bank):
            cells += ensembles.on([other]).cells(ensemble_rows)
        else:
            cells += [cell(bank, row, "accuracy", other) for row in ensemble_rows]
    lesson.paper_table(name, title, cells)

# %% [markdown]
# With several labels in an image, the measure is **mean average precision (mAP)**. Each class ranks the images by their raw
# logit, and its average precision (AP) is the mean precision at its positives. For the ranking right, wrong, right, that is
# $(1/1 + 2/3) / 2 = 83\%$. On a subset, we average over the classes that are present.

# %% [markdown]
# ### Exercise 03b.2 · Implement
#
# Write the average precision of one class, as a share. No two scores are equal, and at least one image is
# positive.


# %%
def average_precision(scores: Tensor, positive: Tensor) -> float:
    """Scores (images,), and whether each image shows the class, as booleans (images,)."""
    # BEGIN SOLUTION
    ranks = 1 + positive[scores.argsort(descending=True)].nonzero()[:, 0]
    return sum(hits / int(rank) for hits, rank in enumerate(ranks, 1)) / len(ranks)
    # END SOLUTION


check("average precision", average_precision)

# %% [markdown]
# ### Exercise 03b.3 · Predict, then run
#
# Add 100 to one class's logit on every image, so that it wins everywhere and accuracy collapses. By how many
# points does mAP fall?

# %%
guess = 0  # SOLUTION

scored = (natural + cross)[0].subset(100, settings.seed)
truth = pd.get_dummies(scored.labels.numpy())
fair = (scored.logit_scale * scored.centres() @ scored.text_features.T).double().numpy()
fair = fair[:, truth.columns]  # the classes that are present
biased = fair.copy()
biased[:, 0] += 100
before, after = (mean_average_precision(s, truth.to_numpy()).value for s in (fair, biased))
check_prediction(guess, before - after, name="prediction 03b.3")

# %% [markdown] tags=["solution"]
# **Answer.** By none. AP compares *images* within one class, and accuracy compares *classes* within one image. A
# gain in one does not imply a gain in the other, and a softmax, which ties the classes together, would change
# mAP.

# %% [markdown]
# Now the two multi-label tables. A footnote gives the accuracy of RLCF's second model alone, which is its control, and says
# when ML-TTA's captions are our substitute. Its authors never published theirs.

# %%
several = lesson.banks("multi-label")
labels = ["TPT", "DiffTPT", "RLCF", "DMN", "TDA", "ML-TTA", "entropy", "RTA"]
multi = lesson.trials(several, {label: label.lower() for label in labels})
for name, kind, is_resnet in [
    ("rta_table05", "ResNets", True),
    ("rta_table06", "other backbones", False),
]:
    chosen = multi.on(bank for bank in several if bank.from_resnet == is_resnet)
    lesson.paper_table(
        name,
        f"multi-label, on {kind}",
        chosen.cells(["zero-shot", *labels], "mAP"),
    )

# %%
for key, family, rival in [
    ("rta-natural", "natural shift", "zero-shot"),
    ("rta-beats-entropy", None, "entropy"),
    ("rta-beats-zero", "natural shift", "ZERO"),
    ("rta-cross", "cross-domain", "zero-shot"),
]:
    # The rival gets the same fusion where it has one, and always the same prompts.
    readings = {"": main.gains("RTA", rival)}
    for fuse in fusions:
        same = f"entropy, {fuse}" if rival == "entropy" else rival
        readings[f"Fusing {fuse}"] = main.gains(f"RTA, {fuse}", same)
    readings[f"Both with {Path(settings.rta_prompts).name}"] = ensembles.gains("RTA", rival)
    for reading, gains in readings.items():
        lesson.evidence(
            key, {b: gain for b, gain in gains.items() if family in (None, b.family)}, reading
        )
lesson.evidence("rta-multi-label", multi.gains("RTA"))

# %% [markdown]
# **What to notice.** The paper's tables have no plain `entropy` row, though it is RTA's closest rival: the same
# views, the same averaging, another ranking. We added it.
#
# ## 3. Table 8: RTA as the selector inside other methods
#
# In the recorded run, on more data: [Table 8](../outputs/laptop/tables/rta_table08.md).
#
# TPT, DPE and SURE (lesson 04) keep low-entropy views, so RTA's ranking drops straight in. The last two pool their views on
# every dataset here. AWT keeps every view, and weights it by $\exp(-H / 0.5)$, where $H$ is its entropy. The paper does not say how RTA enters; we put its predicted loss in the place of $H$. That
# loss spans a far smaller range than entropy does, so the weights come out nearly equal.

# %%
hosts = ["TPT", "TPT+RTA", "AWT", "AWT+RTA", "DPE", "DPE+RTA", "SURE, pooled", "SURE+RTA"]
lesson.paper_table("rta_table08", "RTA inside other methods", main.cells(hosts))
for host in ("TPT", "AWT", "DPE"):
    lesson.evidence(f"rta-in-{host.lower()}", main.gains(f"{host}+RTA", host))

# %% [markdown]
# ## 4. Tables 7, 10, 12 and 13: does the regressor matter?
#
# In the recorded run, on more data: [Table 7](../outputs/laptop/tables/rta_table07.md), [Table 10](../outputs/laptop/tables/rta_table10.md), [Table 12](../outputs/laptop/tables/rta_table12.md), [Table 13](../outputs/laptop/tables/rta_table13.md).
#
# These change one thing about the regressor: its training images, its labels, or its kind. The paper reads small
# changes as robustness. There is a second reading: a regressor that has learnt little is hard to make worse. So we add
# `random` selection, the level of no skill. Table 12 repeats Table 7, in the paper as here.
# The other kinds are support vector regression (SVR), a small neural network (MLP), and two more libraries of boosted trees.

# %%
noise = sorted({80, *range(100, 0, -20 * settings.sweep_step)})
studies = lesson.trials(
    tested,
    lambda bank: (
        {"RTA": "rta", "entropy": "entropy", "random": "random"}
        | rta_studies.by_source(lesson, bank)
        | rta_studies.by_label_noise(lesson, bank, noise)
        | rta_studies.by_regressor(lesson, bank)
    ),
)
sources = list(
    dict.fromkeys(name for bank in tested for name in rta_studies.by_source(lesson, bank))
)
source_rows = {"zero-shot": "zero-shot", "RTA, regression set": "RTA"} | {
    name: name for name in sources
}
for name in ("rta_table07", "rta_table12"):
    lesson.paper_table(
        name,
        "where the regressor was trained",
        studies.cells(source_rows),
        shown=name == "rta_table07",
    )

# %%
noise_rows = [
    "zero-shot",
    "entropy",
    "random",
    "RTA, true labels",
    "RTA",
    *(f"RTA, {p}% wrong labels" for p in noise),
]
lesson.paper_table("rta_table10", "wrong labels in training", studies.cells(noise_rows))
lesson.paper_table(
    "rta_table13", "other regressors", studies.cells([*REGRESSORS, "random", "entropy"])
)

lesson.evidence(
    "rta-any-source",
    {bank: gain for name in sources for bank, gain in studies.gains(name, "RTA").items()},
)
lesson.evidence("rta-label-noise", studies.gains("RTA, 80% wrong labels", "RTA"))
lesson.evidence("rta-lightgbm", studies.gains("LightGBM", "SVR"))

# %% [markdown]
# **What to notice.** A wrong label has its largest loss on the most confident images. So wrong labels do not merely add
# noise: they teach the regressor to prefer doubtful views, which can put it below `random`.
#
# ## 5. Figures 4 and 5: more views, more rows
#
# The paper goes beyond 128 views and up to 50,000 rows. We stop at the views and the confident images that we have.

# %%
by_views = pd.concat(
    run.results().assign(views=n)
    for bank in tested
    for n in counts[bank]
    for run in by_count[bank, n].runs
)
by_views = lesson.with_earlier(by_views[~by_views.oracle], "rta_figure04")
lesson.figure(
    charts.curves(
        by_views, "views", "accuracy", "RTA as views are added", "accuracy, %", log_x=True
    ),
    "rta_figure04",
    lesson.about(tested, by_views),
    "Bands are 95% intervals.",
)

# %%
regressable = lesson.regressable(tested) or lesson.regressable(cross)
sized = lesson.trials(
    regressable,
    lambda bank: rta_studies.by_row_count(lesson, bank, settings.row_counts),
    join=False,
)
by_rows = pd.concat(run.results() for run in sized.runs).query("method != 'zero-shot'")
by_rows = by_rows.assign(training_rows=by_rows.method.astype(int), method="RTA")
by_rows = lesson.with_earlier(by_rows, "rta_figure05")
figure = charts.curves(
    by_rows,
    "training_rows",
    "accuracy",
    "RTA as training rows are added",
    "accuracy, %",
    log_x=True,
)
lesson.figure(
    figure,
    "rta_figure05",
    lesson.about(regressable, by_rows),
    "Bands are 95% intervals over test images, for one sample of rows.",
)
lesson.evidence(
    "rta-more-rows",
    {run.bank: run.gain(run.names[-1], run.names[1]) for run in sized.runs if len(run.names) > 2},
)

# %% [markdown]
# ## 6. Figure 6, Table 9 and Figure 8: do the logits reveal the loss?
#
# In the recorded run, on more data: [Table 9](../outputs/laptop/tables/rta_table09.md).
#
# Appendix D repeats lesson 01's question with principal component analysis (PCA), which finds the directions along which the
# logits vary most. It correlates each with the label loss: Pearson's correlation compares the values, and Spearman's their
# ranks. The paper's p-values treat every view as an independent sample, which the views of one image are not. We give those,
# and intervals that resample whole images. The sign of a component is arbitrary.

# %%
studied = [bank.subset(300, settings.seed) for bank in tested[:2]]
components = {bank: correlations.principal_components(bank, settings.device) for bank in studied}
clouds = {
    bank.name: table[["component 1", "component 2", "label loss"]].sample(
        min(3000, len(table)), random_state=settings.seed
    )
    for bank, table in components.items()
}
figure = charts.scatters(clouds, "Views' logits under PCA, coloured by label loss", "label loss")
lesson.figure(figure, "rta_figure06", studied, "At most 3,000 views are drawn.")

# %%
cells = []
for bank, table in components.items():
    for name in table.filter(like="component"):
        pair = [table[column].to_numpy().reshape(len(bank), -1) for column in (name, "label loss")]
        for kind, test in {"Pearson": pearsonr, "Spearman": spearmanr}.items():
            found = correlations.correlation_over_views(*pair, ranks=kind == "Spearman")
            p_value = test(table[name], table["label loss"]).pvalue
            cells.append(cell(bank, name, kind, tuple(found.values())))
            cells.append(cell(bank, name, f"{kind} p", (p_value, None, None)))
lesson.paper_table("rta_table09", "principal components against the label loss", cells)

# %% [markdown]
# Figure 8 claims that the predicted loss ranks views as the true loss does. This is lesson 02's measure of that, on every bank.

# %%
agreement = {}
for bank in (bank.subset(300, settings.seed) for bank in regressable):
    selector = method_for(bank, "rta", regressor=lesson.regressor(like=bank)).selector
    table = describe_views(bank, {"predicted loss": selector}, device=settings.device)
    agreement[bank] = correlations.within_image_correlation(table, "predicted loss", "label loss")
table = pd.DataFrame(bank.identity() | found for bank, found in agreement.items())
show_table(lesson.with_earlier(table, "03b_rank_agreement"))
lesson.evidence(
    "rta-tracks-loss", {bank: tuple(found.values()) for bank, found in agreement.items()}
)

# %% [markdown]
# ## 7. Our own selectors, on every bank
#
# Lesson 06 explains `rta-plus` and `adaptive`. They are not from the paper.

# %%
ours = lesson.trials(natural + cross, {name: name for name in ("entropy", "rta-plus", "adaptive")})
table = pd.concat(run.results(baseline="entropy") for run in ours.runs)
show_table(lesson.with_earlier(table, "03b_rta_plus"))

# %%
lesson.keep_pieces()  # so that a later run on other datasets adds to these tables

# %% [markdown]
# ## Summary
#
# `tta reproduce` turns the evidence recorded here into `claims.md`, with a verdict on each claim by a fixed rule. As you
# read it, keep two questions apart: whether a claim holds *on this backbone and data*, and whether those are the paper's.
#
# [← Lesson 03](03_rta_evaluation.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 04 →](04_sure_graph_evolution.ipynb)
