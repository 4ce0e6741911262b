"""Our own diagrams of the two methods."""

from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from tta_lib.report.style import GREY, panels, styled

_HALF_WIDTH, _HALF_HEIGHT = 0.39, 0.25
_DATA, _KEPT = "#DCECF7", "#FBE9C6"


def _canvas(title: str) -> tuple[Figure, Axes]:
    figure, (ax,) = panels(1, title, (13, 3.9))
    ax.set(xlim=(-0.5, 4.5), ylim=(-0.5, 1.5))
    ax.axis("off")
    return figure, ax


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    ax.add_patch(FancyArrowPatch(start, end, arrowstyle="-|>", mutation_scale=20, lw=2, color=GREY))


def _row(ax: Axes, y: int, texts: dict[int, str]) -> None:
    """Boxes at these places, joined in this order. A leading * marks what is remembered."""
    for x, text in texts.items():
        corner, kept = (x - _HALF_WIDTH, y - _HALF_HEIGHT), text.startswith("*")
        ax.add_patch(
            FancyBboxPatch(
                corner,
                2 * _HALF_WIDTH,
                2 * _HALF_HEIGHT,
                "round,pad=0.01",
                fc=_KEPT if kept else _DATA,
                ec=GREY,
                lw=3 if kept else 1,
            )
        )
        ax.text(x, y, text.lstrip("*"), ha="center", va="center")
    for start, end in pairwise(texts):
        gap = _HALF_WIDTH if end > start else -_HALF_WIDTH
        _arrow(ax, (start + gap, y), (end - gap, y))


@styled()
def rta_diagram() -> Figure:
    figure, ax = _canvas("RTA: learn once to predict a view's loss, then keep the lowest")
    ax.text(-0.4, 1.33, "Once, before testing", fontweight="bold")
    ax.text(-0.4, 0.33, "For each test image", fontweight="bold")
    _row(
        ax,
        1,
        {
            0: "unlabelled images\nthat are confident",
            1: "base-class logits,\npseudo-label loss\n(Eqs. 3, 4)",
            2: "*boosted trees\n(Eqs. 5 to 7)",
        },
    )
    _row(
        ax,
        0,
        {
            0: "N random views",
            1: "base-class logits\n(Eq. 8)",
            2: "predicted losses\n(Eq. 9)",
            3: "keep the lowest\n(Eq. 10)",
            4: "average their\nlogits on the\ntask's classes",
        },
    )
    _arrow(ax, (2, 1 - _HALF_HEIGHT), (2, _HALF_HEIGHT))
    return figure


@styled()
def sure_diagram() -> Figure:
    figure, ax = _canvas("SURE: predict through a graph of classes, then update it")
    _row(
        ax,
        1,
        {
            0: "next image\nof the stream",
            1: "probabilities\n(Eq. 1)",
            2: "neighbours'\nmessages (Eq. 9)",
            3: "posterior\n(Eq. 10)",
            4: "answer\n(Eq. 11)",
        },
    )
    _row(ax, 0, {1: "*prototypes\n(Eq. 12)", 2: "*the last L graphs\n(Eqs. 3 to 8)"})
    _row(ax, 0, {4: "confident\nenough?", 3: "*each class's\nconfidences\n(Eq. 13)"})
    _arrow(ax, (3 - _HALF_WIDTH, 0), (2 + _HALF_WIDTH, 0))
    _arrow(ax, (4, 1 - _HALF_HEIGHT), (4, _HALF_HEIGHT))
    for x in (1, 2):
        _arrow(ax, (x, _HALF_HEIGHT), (x, 1 - _HALF_HEIGHT))
    ax.plot([4, 4, 1], [-_HALF_HEIGHT - 0.02, -0.46, -0.46], color=GREY, lw=2)
    _arrow(ax, (1, -0.48), (1, -_HALF_HEIGHT))
    return figure
