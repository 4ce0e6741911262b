"""Each checker against the wrong answers of students. test_reproduce.py runs the solutions."""

import itertools
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import torch
from torch.nn.functional import normalize

from tta_lib import TTAError, make_method
from tta_lib.course import check, check_prediction, checking
from tta_lib.course.counterexamples import COUNTEREXAMPLES
from tta_lib.course.equations import EQUATIONS
from tta_lib.methods import rta, sure_graph

ROOT = Path(__file__).parent.parent
LESSONS = sorted(ROOT.glob("notebooks/0[0-68]*.ipynb"))


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(checking, "say", lambda text, **_: lines.append(text))
    return lines


def unstable_softmax(f, t, s):
    powers = (s * normalize(f) @ normalize(t).T).exp()
    return powers / powers.sum(1, keepdim=True)


def sides(x, y, cut):
    return [side for side in (y[x <= cut], y[x > cut]) if len(side)]


def best(z, c, count):
    return z[c.argsort()[:count]]


def precisions(s, y, descending=True):
    y = y[s.argsort(descending=descending)]
    return y.cumsum(0) / torch.arange(1, len(y) + 1), y


def bin_gaps(p, y, bins, of=lambda p, bins: (p * bins).ceil() - 1):
    masks = [of(p, bins) == b for b in range(bins)]
    return [(m.float().mean(), y[m].float().mean() - p[m].mean()) for m in masks if m.any()]


def tilt(z, tau, beta, dim=0):
    p = (tau * z).softmax(1)
    return p / p.sum(dim, keepdim=True) ** beta


WRONG_FUNCTIONS = {
    "estimated errors": [
        (lambda k, r, e: k[:, r] @ e, "inverse is missing"),
        (lambda k, r, e: k[:, r] @ k[r][:, r].inverse() @ e, "noise is missing"),
        (lambda k, r, e: k[:, r] @ (k[r][:, r] + 0.2).inverse() @ e, "diagonal alone"),
        (lambda k, r, e: 12 * k[:, r] @ (k[r][:, r] + torch.eye(len(r)) / 5).inverse() @ e, "12"),
    ],
    "gain parts": [
        (lambda a, g: torch.cat([a[1:] - a[0], g + a[:1] - a[3:]]), "from the step before"),
        (lambda a, g: torch.cat([a.diff(), g - a.diff()[2:]]), "less all three"),
        (lambda a, g: torch.cat([a.diff(), a[3:] - a[:1] - g]), "Check the sign"),
    ],
    "zero-shot": [
        (lambda f, t, s: s * normalize(f) @ normalize(t).T, "These are logits"),
        (lambda f, t, s: (s * f @ t.T).softmax(1), "length 1"),
        (lambda f, t, s: (s * normalize(f) @ t.T).softmax(1), "prototypes need unit"),
        (lambda f, t, s: (s * f @ normalize(t).T).softmax(1), "features need unit"),
        (lambda f, t, s: (normalize(f) @ normalize(t).T / s).softmax(1), "scale multiplies"),
        (lambda f, t, s: (normalize(f) @ normalize(t).T).softmax(1), "never use the scale"),
        (lambda f, t, s: (s * normalize(f) @ normalize(t).T).softmax(0), "for each class"),
        (lambda f, t, s: (s * normalize(t) @ normalize(f).T).softmax(0), "should have shape"),
        (lambda f, t, s: (s * f @ t.T / f.norm() / t.norm()).softmax(1), "Work this case by hand"),
        (unstable_softmax, "overflows float32"),
    ],
    "entropy": [
        (lambda z: (z.softmax(1) * z.log_softmax(1)).sum(1), "Check the sign"),
        (lambda z: -(z.softmax(1) * z.softmax(1).log2()).sum(1), "in bits"),
        (lambda z: -(z.softmax(1) * z.log_softmax(1)).mean(1), "their mean"),
        (lambda z: -(z * z.log()).sum(1), "not yet probabilities"),
        (lambda z: -(z.softmax(0) * z.log_softmax(0)).sum(1), "runs over views"),
        (lambda z: -z.log_softmax(1).sum(1), "Weight each"),
        (lambda z: -(z.softmax(1) * z.log_softmax(1)).sum(), "should have shape"),
        (lambda z: -(z.softmax(1) * z.softmax(1).log()).sum(1), "exactly 0"),
        (lambda z: z.sub_(1).sum(1), "changed its input"),
        (lambda z: None, "`return` missing"),
        (lambda z: z.entropy(), "raised AttributeError"),
        (lambda z: "low", "raised"),
        (torch.zeros(2), "without calling it"),
    ],
    "split error": [
        (lambda x, y, c: ((y - y.mean()) ** 2).sum(), "its own mean"),
        (lambda x, y, c: sum(s.var(correction=0) for s in sides(x, y, c)), "A mean for each side"),
        (
            lambda x, y, c: sum(s.var(correction=0) * len(s) / len(x) for s in sides(x, y, c)),
            "a sum",
        ),
        (lambda x, y, c: sum((s - s.mean()).abs().sum() for s in sides(x, y, c)), "Square"),
        (lambda x, y, c: sum(((s - s.mean()) ** 2).sum() for s in sides(y, y, c)), "on the inputs"),
        (lambda x, y, c: sum(((s - s.mean()) ** 2).sum() for s in (y[x < c], y[x >= c])), "left"),
    ],
    "view selection": [
        (lambda z, c, k: z[c.topk(max(1, int(k * len(c)))).indices].mean(0), "highest costs"),
        (lambda z, c, k: best(z, c, round(k * len(c))).mean(0), "down"),
        (lambda z, c, k: best(z, c, int(k * len(c))).mean(0), "at least one view"),
        (lambda z, c, k: best(z, c, int(k * len(c))).sum(0), "Their sum"),
        (lambda z, c, k: best(z, c, int(k * len(c))).softmax(1).mean(0), "not the probabilities"),
        (lambda z, c, k: z.mean(0), "every view"),
        (lambda z, c, k: z[c.argmin()], "single best"),
    ],
    "paired error": [
        (lambda a, b: a.float().mean() - b.float().mean(), "the gain itself"),
        (lambda a, b: (a.sum() - b.sum()).abs().sqrt() / len(a), "do not cancel"),
        (lambda a, b: (a > b).sum().sqrt() / len(a), "broken images as well"),
        (lambda a, b: (a != b).float().mean().sqrt(), "under the root"),
        (lambda a, b: (a != b).float().mean(), "root is missing"),
        (lambda a, b: 100 * (a != b).sum().sqrt() / len(a), "not points"),
        (
            lambda a, b: math.sqrt(sum(x.sum() * (~x).sum() for x in (a, b)) / len(a) ** 3),
            "Pair them",
        ),
    ],
    "average precision": [
        (lambda s, y: torch.masked_select(*precisions(s, y, False)).mean(), "highest score"),
        (lambda s, y: (y.cumsum(0) / torch.arange(1, len(y) + 1))[y].mean(), "Rank the images"),
        (lambda s, y: torch.mul(*precisions(s, y)).mean(), "number of positives"),
        (lambda s, y: precisions(s, y)[0].mean(), "only at the ranks"),
        (lambda s, y: 100 * torch.masked_select(*precisions(s, y)).mean(), "percentage"),
    ],
    "reliability": [
        (lambda m, d, top: m * (1 - d / top), "from 0 to 1"),
        (lambda m, d, top: (m - d / top).clamp(0, 1), "whole bracket"),
        (lambda m, d, top: (1 - d / top).clamp(0, 1), "mean is missing"),
        (lambda m, d, top: (m * (1 - d * d / top)).clamp(0, 1), "not the variance"),
        (lambda m, d, top: (m * (1 - 2 * d)).clamp(0, 1), "not 0.5"),
        (lambda m, d, top: m * (1 - d) / top, "Only the deviation"),
    ],
    "adjacency": [
        (lambda w, t: torch.where(t, w, 0), "Scale each row"),
        (lambda w, t: normalize(w, p=1), "outside the mask"),
        (lambda w, t: normalize(w, p=1) * t, "Drop the other edges first"),
        (lambda w, t: normalize(w * t, p=1, dim=0), "your columns do"),
        (lambda w, t: w * t / (w * t).sum(1), "broadcast"),
        (lambda w, t: torch.where(t, w, -1e9).softmax(1), "not a softmax"),
        (lambda w, t: w * t / (w * t).sum(1, keepdim=True), "should stay 0"),
        (lambda w, t: normalize(w * t), "Work this case by hand"),
    ],
    "calibration error": [
        (lambda p, y, n: abs(y.float().mean() - p.mean()), "cancel"),
        (lambda p, y, n: sum(w * gap for w, gap in bin_gaps(p, y, n)), "absolute value in each"),
        (lambda p, y, n: (p - y.float()).abs().mean(), "Average within a bin"),
        (lambda p, y, n: sum(abs(gap) for _, gap in bin_gaps(p, y, n)) / n, "Weight each bin"),
        (lambda p, y, n: sum(100 * w * abs(gap) for w, gap in bin_gaps(p, y, n)), "percentage"),
        (
            lambda p, y, n: sum(w * abs(g) for w, g in bin_gaps(p, y, n, lambda p, n: p * n // 1)),
            "exactly 1",
        ),
    ],
    "soft labels": [
        (tilt, "sum to one again"),
        (lambda z, tau, beta: normalize(tilt(z, tau, beta, dim=1), p=1), "sum over images"),
        (lambda z, tau, beta: normalize(tilt(z, tau, -beta), p=1), "favour the large"),
        (lambda z, tau, beta: normalize(tilt(z, tau, 1), p=1), "beta is missing"),
        (lambda z, tau, beta: normalize(tilt(z, 1, beta), p=1), "never use tau"),
        (lambda z, tau, beta: normalize(tilt(z, 1 / tau, beta), p=1), "tau multiplies"),
    ],
}
WRONG_EXAMPLES = {
    "harmful label": [([[1, 0], [0, 1], [1, 0]], "stays right"), ([[0, 0]] * 3, "a direction")],
    "borrowed gain": [
        ([67, 173, 71], "from 0 to 100"),
        ([67, 73, 69], "printed gain is 2"),
        ([67, 70, 71], "does no harm"),
    ],
    "long prototype": [
        ([[1, 0], [0, 5]], "point exactly at the image"),
        ([[0.8, 0.6], [8, 6]], "point elsewhere"),
        ([[0.8, 0.6], [0, 1]], "larger dot product"),
        ([0.8, 0.6], "shape (2, 2)"),
        ([[math.nan, 0], [0, 1]], "finite"),
    ],
    "oracle from nothing": [
        ([[5, 0, 0], [5, 0, 0], [0, 9, 0], [0, 9, 0]], "on top in view 0"),
        ([[1, 1.2, -5], [1, 1.2, -5], [0, 9, 0], [0, 9, 0]], "same rival"),
        ([[1, 1.2, -5], [1, -5, 1.2], [0, 0.1, 0.1], [0, 0.1, 0.1]], "Entropy selection answers"),
    ],
    "fooled tree": [([[1, 1], [5, 0]], "surer one"), ([[9, 0], [0, 0]], "does not prefer")],
    "worst selector": [
        (lambda views, logits, boxes: -logits.softmax(1).amax(1), "turn the ranking round"),
        (lambda views, logits, boxes: torch.zeros(len(views)), "fairly sure"),
        (lambda views, logits, boxes: logits, "shape (200,)"),
    ],
    "outvoted": [([[1, 0], [0, 1], [0, 9]], "two of the three"), ([[1, 0]] * 3, "How loud")],
    "overturned": [
        ([0.5, 0.5, 0.5, 0.6], "sum to one"),
        ([0.25] * 4, "no tie"),
        ([0, 0, 0.1, 0.9], "same class wins"),
    ],
    "calibrated but useless": [
        ([1, 0, 0, 0, 0], "from 0.2 to 1"),
        ([0.21, 0.2, 0.2, 0.2, 0.2], "reveal"),
        ([0.5] * 5, "ECE is 30.0%"),
    ],
    "hasty answer": [
        ([[1, 1]] + [[0, 1]] * 8, "must be sure enough"),
        ([[1, 0]] * 9, "same answer"),
    ],
}


def context(exercise):
    weights = sure_graph.similarity(
        torch.tensor([[1, 0, 0], [0.8, 0.6, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])
    )
    neighbours = sure_graph.top_neighbours(weights, 2)
    rows, small = torch.tensor([[0.0, 0], [1, 0], [4, 0], [5, 0]]), {"min_data_in_bin": 1}
    return {
        "long prototype": lambda: [torch.tensor([0.8, 0.6])],
        "fooled tree": lambda: [rta.fit_trees(rows, min_data_in_leaf=1, **small)],
        "overturned": lambda: [sure_graph.adjacency(weights, neighbours), neighbours],
        "harmful label": lambda: [torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]])],
        "calibrated but useless": lambda: [torch.arange(5) == 0],
        "hasty answer": lambda: [
            make_method(n, torch.eye(2), 10) for n in ("adaptive", "rta-plus")
        ],
    }.get(exercise, list)()


WRONG = WRONG_FUNCTIONS | WRONG_EXAMPLES


@pytest.mark.parametrize(
    ("exercise", "answer", "hint"),
    [pytest.param(n, a, h, id=f"{n}: {h}") for n, wrong in WRONG.items() for a, h in wrong],
)
def test_a_wrong_answer_is_rejected_and_explained(exercise, answer, hint, said):
    assert not check(exercise, answer, *context(exercise))
    assert said[0].startswith(checking.WRONG) and hint in said[0]


@pytest.mark.parametrize("exercise", WRONG)
def test_an_unfinished_answer_is_neither_right_nor_wrong(exercise, said):
    is_function = exercise in EQUATIONS or exercise == "worst selector"
    assert not check(exercise, (lambda *_: ...) if is_function else ..., *context(exercise))
    assert said[0].startswith(checking.OPEN)


def test_every_checker_is_used_and_tested():
    used = re.findall(r'check\("(.+?)"', "".join(p.with_suffix(".py").read_text() for p in LESSONS))
    assert sorted(used) == sorted(WRONG) == sorted([*EQUATIONS, *COUNTEREXAMPLES])
    with pytest.raises(TTAError, match="Did you mean 'entropy'"):
        check("entrpy", ...)


def test_a_result_is_shown_only_after_a_prediction(said):
    for guess in (..., "many", 12, 33):
        check_prediction(guess, torch.tensor(33))
    for guess in (..., "less", "higher", "lower"):
        check_prediction(guess, "lower", ["lower", "higher"])
    states = [checking.OPEN, checking.WRONG, checking.WRONG, checking.RIGHT] * 2
    assert all(line.startswith(state) for line, state in zip(said, states, strict=True))
    assert ["The run gives" in line for line in said] == [False, False, True, True] * 2


def text_of(path):
    return "\n".join(cell.source for cell in nbformat.read(path, 4).cells)


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_a_student_copy_has_each_kind_of_exercise_and_no_answer(lesson):
    student = text_of(ROOT / "course/student" / lesson.name)
    kinds = re.findall(r"### Exercise \S+ · (\w+)", student)
    assert set(kinds) == {"Implement", "Predict", "Break"}
    assert len(kinds) == student.count("...  # your ")
    lines = re.findall(r"^ *(.+?)  # SOLUTION", text_of(lesson), re.MULTILINE)
    blocks = re.findall(r"BEGIN SOLUTION\n(.+?)\n *# END", text_of(lesson), re.DOTALL)
    assert len(lines + blocks) == len(kinds)
    assert [answer for answer in [*lines, *blocks, "**Answer."] if answer in student] == []


def phrases(text):
    words = re.findall(r"[a-z']+", text.lower())
    return {" ".join(words[start : start + 4]) for start in range(len(words) - 3)}


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda path: path.stem)
def test_the_text_after_an_exercise_does_not_repeat_its_answer(lesson):
    cells = [cell for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "markdown"]
    for answer, after in itertools.pairwise(cells):
        if "solution" in answer.metadata.get("tags", []):
            assert phrases(answer.source) & phrases(after.source) == set()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Write Eq. 1", "Code Eq. 1", "Stale in course/student: 01_ceiling_tta.ipynb."),
        ("guess = 0  # SOLUTION", "guess = 0  # BEGIN SOLUTION", "has no partner"),
    ],
)
def test_stale_copies_and_bad_markers_fail_the_check(old, new, message, tmp_path):
    for folder in ("scripts", "notebooks", "course"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    script = tmp_path / "notebooks/01_ceiling_tta.py"
    script.write_text(script.read_text().replace(old, new))
    command = [sys.executable, tmp_path / "scripts/make_course.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and message in done.stderr
