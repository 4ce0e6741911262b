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
# **What you will find.** Each of RTA's tables, rerun, with a verdict on the claims that rest on it: as the paper is printed, and at its
# kindest reading. The picture has the recorded run's verdicts on both papers.
#
# ![Each claim's size in the papers, and as measured in the recorded run](../outputs/laptop/figures/claims.png)
#
# Lessons 01 to 03 explained Regression-based Test-Time Adaptation (RTA). Here we fill in the paper's tables, with its
# **baselines**, the rival methods, rerun on the same views and prompts. Each claim gets its verdict from the table that it rests on.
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
from scipy.stats import pearsonr, spearmanr
from torch import Tensor

from tta_lib import Bank
from tta_lib.baselines.zero import Zero
from tta_lib.course import check, check_prediction, show_source, show_table
from tta_lib.evaluate import Interval, mean_average_precision, method_for
from tta_lib.report import charts, controls, tables
from tta_lib.report.view_analysis import describe_views
from tta_lib.reproduce import correlations
from tta_lib.reproduce.experiments import Variant
from tta_lib.reproduce.readings import every_reading, kindest_reading

settings = lesson.settings
natural, cross = (lesson.banks("views", family) for family in ("natural shift", "cross-domain"))
if settings.profile == "sample":  # which should be quick, and a synthetic shift is no evidence
    natural = [bank for bank in natural if not bank.synthetic]
tested = natural + [bank for bank in cross if bank.benchmark] or cross

# %% [markdown]
# ## 1. Tables 1, 2 and 11: entropy against the ceiling
#
# In the recorded run, on more data: [Table 1](../outputs/laptop/tables/rta_table01.md), [Table 2](../outputs/laptop/tables/rta_table02.md), [Table 11](../outputs/laptop/tables/rta_table11.md).
#
# Lesson 01 drew these. Table 1 is for the paper's ResNet, a convolutional network, and Table 2 for its transformer, so each
# backbone goes with its kind.


# %% tags=["plan"]
def by_views(bank: Bank, methods: dict) -> dict:
    counts = lesson.view_counts(bank)[0 if bank in tested else -1 :]
    return {
        f"{name}, {n} views": Variant(methods[name], first_views=n)
        for n in counts
        for name in methods
    }


def ceilings(bank: Bank) -> dict:
    methods = {"entropy": "entropy", "ceiling (oracle)": "ceiling"}
    return {"zero-shot": "zero-shot"} | by_views(bank, methods)


resnets = [bank for bank in natural if bank.from_resnet]
others = [bank for bank in natural if not bank.from_resnet]
lesson.paper_table("rta_table01", "the ceiling, on ResNets", resnets, ceilings)
lesson.paper_table("rta_table02", "the ceiling, on other backbones", others, ceilings)
lesson.paper_table("rta_table11", "the ceiling across domains", cross, ceilings)

# %% [markdown]
# **Controls.** Before we judge RTA, do our views give what others print? Entropy selection, ZERO (section 2) and the ceiling need no
# regressor. Here they run as their authors ran them, on whichever of the paper's cross-domain sets have 64 views. ZERO's authors take plain
# crops. The code that the other two come from adds **AugMix**, which blends each crop with recoloured and sheared copies of itself. On a subset, a
# printed number should lie inside our interval about 19 times in 20.

# %%
published = {
    name: Variant(name, prompts="authors") for name in ("zero-shot", "entropy", "zero", "ceiling")
}
runs = [run for run in lesson.runs(cross + lesson.banks("crops"), published) if len(run.names) > 1]
if runs:
    show_table(table := controls.beside_printed(runs).drop(columns="protocol"))
    lesson.table(table, "03b_controls")
elif settings.profile == "sample":
    lesson.show_recorded("03b_controls")

# %% [markdown]
# How much does the kind of view matter? Where a dataset was encoded both ways, we compare the two on the same images.

# %%
both_ways = []
for crops in lesson.banks("crops"):
    for bank in (
        b for b in cross if b.backbone == crops.backbone and set(crops.hashes) <= set(b.hashes)
    ):
        mixed = bank.take([bank.hashes.index(image) for image in crops.hashes])
        for views, same in {"crops": crops, "AugMix": mixed}.items():
            found = lesson.results([same], {name: name for name in ("entropy", "ceiling", "rta")})
            both_ways.append(found.assign(views=views))
if both_ways:
    lesson.table(pd.concat(both_ways), "03b_views")
    show_table(
        pd.concat(both_ways).filter(regex="dataset|backbone|images|method|oracle|^views$|gain")
    )
elif settings.profile == "sample":
    lesson.show_recorded("03b_views")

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
# **Which RTA?** The paper leaves choices open, and each set of them is a **reading**. Do the trees read raw logits? Are there 100, as its text
# says, or the one of its equations? How are the kept views fused? To be fair to it, we try every reading on *validation* images and keep the
# kindest. The tables then show that one beside the reading as printed. Lesson 05b explains the figure.

# %% tags=["plan"]
readings = every_reading(
    inputs=["logits", "log-probabilities", "probabilities", "sorted-logits"],
    trees=[100, 1],
    fuse=["logits", "probabilities", "votes"],
)
kindest = kindest_reading(
    lesson, "RTA", readings, lesson.banks("tuning-views"), [b for b in cross if b.benchmark]
)

# %% [markdown]
# Now the single-label tables. Across domains, TDA takes the centre view alone, as its authors run it. The last rows give four methods an
# ensemble of prompts.

# %% tags=["plan"]
with_ensemble = {
    "zero-shot, ensemble": Variant("zero-shot", settings.rta_prompts),
    "entropy, ensemble": Variant("entropy", settings.rta_prompts),
    "ZERO, ensemble": Variant("zero", settings.rta_prompts, keep=0.1),
    "RTA, ensemble": Variant("rta", settings.rta_prompts),
}
rivals = {
    "zero-shot": "zero-shot",
    "TPT": "tpt",
    "C-TPT": "c-tpt",
    "DiffTPT": "difftpt",
    "DynaPrompt": "dynaprompt",
    "TDA": "tda",
    "MTA": "mta",
    "ZERO": Variant("zero", keep=0.1),
    "BCA": "bca",
    "entropy": "entropy",
    "RTA": "rta",
    "RTA, kindest": Variant("rta", **kindest),
} | with_ensemble
lesson.paper_table("rta_table03", "natural shifts", natural, rivals)
lesson.paper_table(
    "rta_table04", "across domains", cross, rivals | {"TDA": Variant("tda", views="centre")}
)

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

scored = next(filter(lesson.is_here, natural + cross)).subset(100, settings.seed)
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

# %% tags=["plan"]
labels = ["zero-shot", "TPT", "DiffTPT", "RLCF", "DMN", "TDA", "ML-TTA", "entropy", "RTA"]
multi_label = {label: label.lower() for label in labels}
for name, kind, is_resnet in [
    ("rta_table05", "ResNets", True),
    ("rta_table06", "other backbones", False),
]:
    banks = [bank for bank in lesson.banks("multi-label") if bank.from_resnet == is_resnet]
    lesson.paper_table(name, f"multi-label, on {kind}", banks, multi_label, ["mAP"])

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


# %% tags=["plan"]
def hosts(bank: Bank) -> dict:
    descriptions = lesson.descriptions(bank, settings.descriptions)
    return {
        "TPT": "tpt",
        "TPT+RTA": "tpt+rta",
        "AWT": Variant("awt", descriptions=descriptions),
        "AWT+RTA": Variant("awt+rta", descriptions=descriptions),
        "DPE": "dpe",
        "DPE+RTA": "dpe+rta",
        "SURE, pooled": Variant("sure", views="pooled"),
        "SURE+RTA": "sure+rta",
    }


lesson.paper_table("rta_table08", "RTA inside other methods", natural + cross, hosts)

# %% [markdown]
# ## 4. Tables 7, 10, 12 and 13: does the regressor matter?
#
# In the recorded run, on more data: [Table 7](../outputs/laptop/tables/rta_table07.md), [Table 10](../outputs/laptop/tables/rta_table10.md), [Table 12](../outputs/laptop/tables/rta_table12.md), [Table 13](../outputs/laptop/tables/rta_table13.md).
#
# These change one thing about the regressor: its training images, its labels, or its kind. The paper reads small
# changes as robustness. There is a second reading: a regressor that has learnt little is hard to make worse. So we add
# `random` selection, the level of no skill. Table 12 repeats Table 7, in the paper as here.
# The other kinds are support vector regression (SVR), a small neural network (MLP), and two more libraries of boosted trees.


# %% tags=["plan"]
def sources(bank: Bank) -> dict:
    """Trained on each other clean test set of ImageNet's classes."""
    rows = {"zero-shot": "zero-shot", "RTA, regression set": "rta"}
    for other in natural + lesson.banks("stream", "natural shift"):
        if (
            other.backbone == bank.backbone
            and len(other.class_names) == 1000
            and not other.synthetic
        ):
            variant = rows[f"RTA, {other.benchmark or other.name}"] = Variant(
                "rta", training={"bank": other}
            )
            if not set(other.hashes) & set(bank.hashes):
                rows["RTA, another test set"] = variant  # the last that shares no image
    return rows


lesson.paper_table("rta_table07", "where the regressor was trained", tested, sources)
lesson.paper_table("rta_table12", "where the regressor was trained", tested, sources, shown=False)

# %% tags=["plan"]
plain = {name: name for name in ("zero-shot", "entropy", "random")}
noisy = {"RTA, true labels": Variant("rta", training={"labels": "true"}), "RTA": "rta"}
for percent in sorted({80, *range(100, 0, -20 * settings.sweep_step)}):
    noisy[f"RTA, {percent}% wrong labels"] = Variant("rta", training={"labels": percent / 100})
others = {row: rivals[row] for row in ["RTA, kindest", "entropy, ensemble", "RTA, ensemble"]}
lesson.paper_table("rta_table10", "wrong labels in training", tested, plain | noisy | others)

kinds = ["LightGBM", "SVR", "XGBoost", "CatBoost", "MLP"]
regressors = {kind: Variant("rta", training={"kind": kind}) for kind in kinds}
lesson.paper_table("rta_table13", "other regressors", tested, regressors | plain)

# %% [markdown]
# **What to notice.** A wrong label has its largest loss on the most confident images. So wrong labels do not merely add
# noise: they teach the regressor to prefer doubtful views, which can put it below `random`.
#
# ## 5. Figures 4 and 5: more views, more rows
#
# The paper goes beyond 128 views and up to 50,000 rows. We stop at the views and the confident images that we have.

# %%
curve = lesson.results(tested, lambda bank: by_views(bank, {"entropy": "entropy", "RTA": "rta"}))
curve[["method", "views"]] = curve.method.str.extract(r"(.*), (\d+) views")
lesson.table(curve := curve.astype({"views": int}), "rta_figure04")
figure = charts.curves(
    curve, "views", "gain", "RTA as views are added", "gain on zero-shot, points", log_x=True
)
lesson.figure(figure, "rta_figure04", tables.sizes(curve), "Bands are paired 95% intervals.")


# %% tags=["plan"]
def by_rows(bank: Bank) -> dict:
    counts = lesson.row_counts(bank)
    ends = {"RTA, fewest rows": counts[0], "RTA, most rows": counts[-1]} if len(counts) > 1 else {}
    rows = {f"RTA, {count} rows": count for count in counts} | ends
    return {row: Variant("rta", training={"rows": count}) for row, count in rows.items()}


regressable = [bank for bank in tested if lesson.training(bank)] or cross
lesson.paper_table("rta_figure05", "more training rows", regressable, by_rows, shown=False)

# %%
curve = lesson.results(regressable, by_rows)
if len(curve):
    curve = curve.assign(
        training_rows=curve.method.str.extract(r"(\d+)")[0].astype(float), method="RTA"
    )
    title = "RTA as training rows are added"
    figure = charts.curves(
        curve.dropna(subset="training_rows"),
        "training_rows",
        "accuracy",
        title,
        "accuracy, %",
        log_x=True,
    )
    lesson.figure(figure, "rta_figure05", tables.sizes(curve), "Bands are 95% intervals.")

# %% [markdown]
# ## 6. Figure 6, Table 9 and Figure 8: do the logits reveal the loss?
#
# In the recorded run, on more data: [Table 9](../outputs/laptop/tables/rta_table09.md).
#
# Appendix D repeats lesson 01's question with principal component analysis (PCA), which finds the directions along which the
# logits vary most. It correlates each with the label loss: Pearson's correlation compares the values, and Spearman's their
# ranks. The paper's p-values treat every view as an independent sample, which the views of one image are not. We give those,
# and intervals that resample whole images. The sign of a component is arbitrary.

# %% tags=["plan"]
# These read the features themselves, which an earlier run's banks no longer have.
here = [bank for bank in tested if lesson.is_here(bank)] or list(filter(lesson.is_here, cross))
studied, components = [bank.subset(300, settings.seed) for bank in here[:2]], {}


def against_the_loss(bank: Bank) -> dict:
    table = components[bank.name] = correlations.principal_components(bank, settings.device)
    found = {}
    for name in table.filter(like="component"):
        pair = [table[column].to_numpy().reshape(len(bank), -1) for column in (name, "label loss")]
        for kind, test in {"Pearson": pearsonr, "Spearman": spearmanr}.items():
            found[name, kind] = correlations.correlation_over_views(*pair, ranks=kind == "Spearman")
            found[name, f"{kind} p"] = Interval(
                test(table[name], table["label loss"]).pvalue, None, None
            )
    return found


lesson.feature_table(
    "rta_table09", "principal components against the label loss", studied, against_the_loss
)

# %%
clouds = {
    name: table[["component 1", "component 2", "label loss"]].sample(
        min(3000, len(table)), random_state=settings.seed
    )
    for name, table in components.items()
}
figure = charts.scatters(clouds, "Views' logits under PCA, coloured by label loss", "label loss")
lesson.figure(figure, "rta_figure06", studied, "At most 3,000 views are drawn.")

# %% [markdown]
# Figure 8 claims that the predicted loss ranks views as the true loss does. This is lesson 02's measure of that, on every bank. As
# everywhere here, each order has a regressor of its own, trained on another draw of the regression images.


# %%
def agreement(bank: Bank) -> dict:
    draws = [lesson.training(bank, draw=draw) for draw in range(settings.orders)]
    selectors = {
        f"draw {each.draw}": method_for(bank, "rta", regressor=each).selector for each in draws
    }
    views = describe_views(bank, selectors, device=settings.device)
    return {
        ("predicted loss", "Spearman"): correlations.within_image_correlation(
            views, selectors, "label loss"
        )
    }


trainable = [b for b in here if lesson.training(b) and lesson.is_here(lesson.training(b).bank)]
banks = [bank.subset(300, settings.seed) for bank in trainable]
lesson.feature_table("rta_figure08", "the predicted loss against the true loss", banks, agreement)

# %% [markdown]
# ## 7. Our own selectors, on every bank
#
# Lesson 06 explains `rta-plus` and `adaptive`. They are not from the paper.

# %%
ours = {name: name for name in ("zero-shot", "entropy", "rta-plus", "adaptive")}
show_table(table := lesson.results(natural + cross, ours, baseline="entropy", join=True))
lesson.table(table, "03b_rta_plus")

# %% [markdown]
# ## Summary
#
# Below each table are the claims that rest on it, with a verdict by a fixed rule. `tta reproduce` gathers them into `claims.md`. As you
# read them, keep two questions apart: whether a claim holds *on this backbone and data*, and whether those are the paper's.
#
# [← Lesson 03](03_rta_evaluation.ipynb) · [Glossary](../docs/glossary.md) · [Lesson 04 →](04_sure_graph_evolution.ipynb)
