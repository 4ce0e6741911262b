# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # 01 · Ceiling TTA: how good could a choice of views be?
#
# Most TTA methods keep the views on which the model is most certain. RTA starts from an observation: choose
# with the **true label** instead, and accuracy leaps. It calls this "Ceiling TTA", and concludes that a view's
# loss is worth learning to predict. We repeat the experiment, then ask what it really shows.
#
# Brackets and bands are 95% intervals; the `sample` profile has few images, so they are wide. A pocket
# backbone is not CLIP, and its numbers do not reproduce the paper's.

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
plugin = None  # a file of your own methods; they join every comparison
view_counts = [8, 16, 32, 64]
keep = 0.1  # the share of an image's views that is kept

# %%
import numpy as np
import pandas as pd
import torch
from scipy.stats import pearsonr, spearmanr
from sklearn.manifold import TSNE
from torch import Tensor

from tta_lib.course import check, check_prediction
from tta_lib.evaluate import describe_views, view_logits, wrong_label_wins
from tta_lib.evaluate.correlations import (
    correlation_over_views,
    principal_components,
    strongest_logits,
)
from tta_lib.lessons import open_lesson, say, show_source
from tta_lib.methods.ceiling import Ceiling, label_loss
from tta_lib.methods.selection import entropy, keep_lowest
from tta_lib.report import charts, pictures, tables
from tta_lib.report.paper_tables import cell

lesson = open_lesson(globals())
settings = lesson.settings
banks = lesson.banks("views")

# %% [markdown]
# ## 1. Which views deserve trust?
#
# Without a label, the usual guess is: those with low **entropy**, where probability gathers on few classes.
#
# $$H_\text{SE}(x_i) = -\sum_c p(c \mid x_i) \log p(c \mid x_i) \tag{RTA 1}$$
#
# With the label $y$, we could use the **label loss**, which is low only if it gathers on the right class.
#
# $$H_\text{LCE}(y, x_i) = -\log p(y \mid x_i) \tag{RTA 2}$$
#
# Either way, we keep the lowest few and average their logits.

# %%
show_source(label_loss)

# %% [markdown]
# ### Exercise 01.1 · Implement
#
# Write Eq. 1, with natural logarithms. It has to survive a view that is completely sure.


# %%
def view_entropy(logits: Tensor) -> Tensor:
    """Logits (views, classes) -> (views,)."""
    return torch.special.entr(logits.softmax(dim=1)).sum(dim=1)  # SOLUTION


check("entropy", view_entropy)

# %% tags=["solution"]
show_source(entropy, keep_lowest)

# %% [markdown]
# **By hand**, with three invented views of an image whose label is class 0. The undecided view has entropy
# and loss $\ln 2 = 0.693$. The last view is sure and wrong: its entropy is the lowest, and its loss,
# $-\ln 0.05 = 2.996$, is the highest.

# %%
toy_logits = torch.tensor([[0.5, 0.5], [0.8, 0.2], [0.05, 0.95]]).log()

assert keep_lowest(entropy(toy_logits)).tolist() == [2]
assert keep_lowest(label_loss(toy_logits, 0)).tolist() == [1]
pd.DataFrame({"entropy": entropy(toy_logits), "label loss": label_loss(toy_logits, 0)}).round(3)

# %% [markdown]
# **On a real photo**, as in the paper's Figure 7. The ✓ compares with a model-labelled ImageNet class.

# %%
for subject in ("coffee", "cat"):
    example = pictures.photo_bank(lesson.bank("photos"), f"{subject}-small-object")
    example_views = describe_views(example, device=settings.device)
    ranked = {
        "lowest entropy": example_views.nsmallest(6, "entropy").view,
        "lowest label loss\n(oracle)": example_views.nsmallest(6, "label loss").view,
    }
    figure = pictures.view_rows(
        example, ranked, "Two rankings of the same views (synthetic small-object shift)"
    )
    lesson.figure(figure, "rta_figure07" if subject == "cat" else "01_two_rankings", example)

# %% [markdown]
# **What to notice.** Does the oracle choose *clearer* views? Where the model doubts the label, it can only choose those
# on which the label happens to do best, however little they show.
#
# ## 2. How high is the ceiling?
#
# `Ceiling` is an **oracle**: its `step` takes the label, which a method in real use never has.

# %%
show_source(Ceiling.step)

# %% [markdown]
# The first $n$ views of a bank are exactly a bank of $n$ views, so one encoding serves every count.

# %%
counts = sorted({min(count, settings.views) for count in settings.view_counts})
contenders = {"zero-shot": "zero-shot"} | {
    name: (name, {"keep": settings.keep}) for name in ("entropy", "ceiling")
}
runs = {(bank, n): lesson.compare(bank.take(views=n), contenders) for bank in banks for n in counts}
by_count = pd.concat(run.results().assign(views=n) for (_, n), run in runs.items())

figure = charts.curves(
    by_count, "views", "accuracy", "Entropy against label loss", "accuracy, %", log_x=True
)
lesson.figure(figure, "01_entropy_against_label_loss", banks, "Bands are 95% intervals.")

# %%
lesson.table(
    by_count,
    "01_entropy_against_label_loss",
    tables.for_reading(by_count[by_count.views == counts[-1]]),
)
for bank in banks:
    gain = runs[bank, counts[-1]].gain("ceiling", "entropy")
    say(f"{bank.name}, {counts[-1]} views: {tables.verdict('the oracle', 'entropy', gain)}.")

# %% [markdown]
# **What to notice.** Follow each line as views are added. Every new view is another chance for the oracle to
# find one that happens to favour the right class. It is also another chance for entropy to find a view that
# is sure and wrong.

# %% [markdown]
# ### Exercise 01.2 · Predict, then run
#
# Let both methods keep *every* view. By how many points does the oracle beat entropy now?

# %%
guess = 0  # SOLUTION

keeping_all = {name: (name, {"keep": 1.0}) for name in ("entropy", "ceiling")}
trial = lesson.compare(banks[0].subset(100, settings.seed), keeping_all, join=False)
check_prediction(guess, trial.gain("ceiling", "entropy").value)

# %% [markdown] tags=["solution"]
# **Answer.** By none. The label enters only through the choice of views, and there is no choice left. So the
# ceiling is not one number: it depends on how small a share of the views the label may pick.

# %% [markdown]
# ## 3. Do the logits reveal the loss?
#
# RTA wants to predict a view's loss from its logits. Its first evidence (Figure 2) is a t-SNE map, which
# places views with similar logits close together, coloured by their label loss. We draw it for a few images,
# and again with one colour for each image.

# %%
few = [bank.subset(12, settings.seed).take(views=min(64, bank.views)) for bank in banks[:2]]
maps = {}
for bank in few:
    logits = torch.cat([view_logits(bank, image, settings.device) for image in range(len(bank))])
    tsne = TSNE(perplexity=min(30, (len(logits) - 1) / 3), random_state=settings.seed)
    points = pd.DataFrame(tsne.fit_transform(logits.numpy()), columns=["t-SNE 1", "t-SNE 2"])
    maps[bank.name] = points.join(
        describe_views(bank, device=settings.device)[["label loss", "image"]]
    )

lesson.figure(
    charts.scatters(maps, "Views' logits, coloured by label loss", "label loss"),
    "rta_figure02",
    few,
)
lesson.figure(
    charts.scatters(maps, "The same map, with one marker for each image", group="image"),
    "01_tsne_by_image",
    few,
)

# %% [markdown]
# **What to notice.** Match the patches of colour in the first figure with the markers in the second. Views of
# one image resemble each other and share a label, so patches can arise from that alone. They do not show that
# the loss can be predicted for a *new* image.
#
# The second piece of evidence (Figure 3) is Spearman's correlation between single logits and the loss. With
# $d_i$ the difference between the two ranks of view $i$,
#
# $$\rho = 1 - \frac{6 \sum_i d_i^2}{N (N^2 - 1)} \tag{RTA, Appendix F.3}$$
#
# **By hand:** the ranks 1, 2, 3, 4 and 1, 3, 2, 4 give $1 - 6 \cdot 2 / 60 = 0.8$.

# %%
assert np.isclose(spearmanr([1, 2, 3, 4], [1, 3, 2, 4]).statistic, 0.8)

# %% [markdown]
# The paper shows the ten strongest of 1,000 correlations, and the strongest of many can be luck. So we choose
# the ten on half of the images and measure them again on the other half. Entropy, which needs no training, is
# the control.

# %%
studied = [bank.subset(300, settings.seed) for bank in banks[:2]]
correlations = pd.concat(
    strongest_logits(bank, seed=settings.seed, device=settings.device) for bank in studied
)
figure = charts.correlation_checks(
    correlations, "The logits that correlate most with the label loss"
)
lesson.figure(figure, "rta_figure03", studied, "Bars are 95% intervals over images.")
lesson.save_table(correlations, "01_spearman")

for name, rows in correlations.groupby("dataset", sort=False):
    say(
        f"{name}: the chosen logits average |rho| = {rows.chosen_half[:-1].abs().mean():.2f} where they were chosen, "
        f"and {rows.correlation[:-1].abs().mean():.2f} on the other images. Entropy has {rows.correlation.iloc[-1]:.2f}."
    )

# %% [markdown]
# Appendix D repeats the question with a linear map, PCA (Figure 6 and Table 9). Its p-values treat every view as an
# independent sample, which the views of one image are not. We give those, and intervals that resample whole images.
# The sign of a component is arbitrary.

# %%
components = {bank: principal_components(bank, settings.device) for bank in studied}
columns = ["component 1", "component 2", "label loss"]
clouds = {
    bank.name: table[columns].sample(min(3000, len(table)), random_state=settings.seed)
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
            found = correlation_over_views(*pair, ranks=kind == "Spearman")
            cells.append(cell(bank, name, kind, tuple(found.values())))
            cells.append(
                cell(
                    bank,
                    name,
                    f"{kind} p",
                    (test(table[name], table["label loss"]).pvalue, np.nan, np.nan),
                )
            )
lesson.paper_table("rta_table09", "principal components against the label loss", cells)

# %% [markdown]
# ## 4. Does the ceiling find good views, or leak the label?
#
# If the oracle merely found clear views, then ranking by a **wrong** label could not make that label win. We
# try two: the centre view's best wrong class (its "rival"), and a random wrong class.

# %%
wins = pd.concat(wrong_label_wins(bank, settings.keep, settings.device) for bank in banks)
figure = charts.intervals(
    wins,
    "percent",
    "Rank the views by a wrong label: how often does it win?",
    "images on which the wrong label wins, %",
)
lesson.figure(
    figure, "01_wrong_label", banks, "Ranking by a label is an oracle. Bars are 95% intervals."
)
lesson.save_table(wins, "01_wrong_label")

for (name, _), rows in wins.groupby(["dataset", "backbone"], sort=False):
    say(
        f"{name}: the rival wins {rows.percent.iloc[0]:.0f}% of the images when entropy ranks the views, and {rows.percent.iloc[1]:.0f}% when it ranks them itself."
    )

# %% [markdown]
# **What to notice.** Whatever the rival gains here comes from the label flowing through the selection into the
# answer. The true label enjoys the same advantage.

# %% [markdown]
# ### Exercise 01.3 · Break it and explain
#
# "The oracle can only succeed if some view is right." Refute that. Give logits for 4 views and 3 classes, where
# the label is class 0 and half of the views are kept. Class 0 must lose in every view, and under entropy
# selection, and yet win under the ceiling. Then explain what the oracle has found.

# %%
all_wrong = [[1, 1.2, -5], [1, -5, 1.2], [0, 9, 0], [0, 9, 0]]  # SOLUTION

check("oracle from nothing", all_wrong)

# %% [markdown] tags=["solution"]
# **Answer.** Two views that lose narrowly to *different* rivals. In their mean each rival is dragged down by the
# other view, and class 0 is not. Nothing marks these views as good except the label, so the oracle has assembled
# the answer that it was given.

# %% [markdown]
# ## Summary
#
# - The ceiling uses the label, so it is not a target that a label-free selector can be expected to approach.
# - Two views can have the same logits and different label losses, if their labels differ. A function of the
#   logits can at best predict the *expected* loss. For a well-calibrated model that is
#   $\sum_c p_c \cdot (-\log p_c)$: the entropy.
# - So a learned selector can beat entropy only where the model's probabilities are wrong in a way that it can
#   learn. Lesson 02 looks at what RTA's regressor does learn.
