"""SURE's graph, as named nodes."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

from tta_lib.methods.sure import Graph, Sure
from tta_lib.report.style import GREY, fixed_page, panels, short, styled


def nearest_classes(graph: Graph, centre: int, count: int = 5) -> list[int]:
    """`centre`, then the classes that are most like it."""
    ranking = graph.similarity[centre].argsort(descending=True, stable=True).tolist()
    return [centre, *[index for index in ranking if index != centre][:count]]


def _edges(graph: Graph, classes: Sequence[int]) -> np.ndarray:
    return graph.adjacency[list(classes)][:, list(classes)].cpu().numpy()


def _draw_network(
    ax: Axes, graph: Graph, class_names: Sequence[str], classes: Sequence[int], heaviest: float
) -> PathCollection:
    angles = [2 * math.pi * (index + 0.5) / len(classes) for index in range(len(classes))]
    places = np.array([(math.sin(angle), math.cos(angle)) for angle in angles])
    edges = _edges(graph, classes)
    look: dict[str, Any] = {"color": GREY, "alpha": 0.55, "arrowstyle": "-|>"}
    look |= {"connectionstyle": "arc3,rad=0.1", "mutation_scale": 14, "shrinkA": 20, "shrinkB": 20}
    for source, target in zip(*edges.nonzero(), strict=True):
        width = 3 * edges[source, target] / heaviest
        ax.add_artist(FancyArrowPatch(places[source], places[target], lw=width, **look))
    scores = graph.reliability[list(classes)].cpu().numpy()
    look = {"s": 1300, "cmap": "Blues", "vmin": 0, "vmax": 1, "ec": "black", "zorder": 3}
    nodes = ax.scatter(places[:, 0], places[:, 1], c=scores, **look)
    for (x, y), index, score in zip(places, classes, scores, strict=True):
        colour = "white" if score > 0.6 else "black"
        ax.text(x, y, f"{score:.2f}", ha="center", va="center", color=colour, fontsize=11)
        ax.text(
            1.1 * x,
            y + math.copysign(0.24, y),
            textwrap.fill(short(class_names[index].replace("_", " "), 22), 12),
            ha="center",
            va="bottom" if y > 0 else "top",
            fontsize=12,
            bbox={"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1},
        )
    ax.set(xlim=(-1.45, 1.45), ylim=(-1.5, 1.5), aspect="equal")
    ax.axis("off")
    return nodes


@styled()
def networks(
    graphs: Mapping[str, Graph], class_names: Sequence[str], classes: Sequence[int], title: str
) -> Figure:
    """The same few classes in each graph. Shade is reliability; an arrow's width is its weight."""
    figure, axes = panels(len(graphs), title, (5.2, 4.8), columns=3)
    heaviest = max(1e-9, *(_edges(graph, classes).max() for graph in graphs.values()))
    for ax, (name, graph) in zip(axes, graphs.items(), strict=True):
        nodes = _draw_network(ax, graph, class_names, classes, heaviest)
        ax.set_title(name)
    figure.colorbar(nodes, ax=axes, label="reliability R", shrink=0.7)
    return figure


@styled()
def stream_step(
    method: Sure, class_names: Sequence[str], centre: int, titles: tuple[str, str], caption: str
) -> Figure:
    """The graph around one class, and what it did to the latest image's probabilities."""
    assert method.trace
    graph, trace = method.graph(), method.trace
    # By the text, which never moves, so that each class keeps its place from frame to frame.
    unmoved = graph._replace(similarity=method.text_features @ method.text_features.T)
    alike, edges = nearest_classes(unmoved, centre), graph.adjacency[centre]
    heaviest = edges.argsort(descending=True, stable=True)[: min(2, int((edges > 0).sum()))]
    gains = trace.posterior - trace.raw
    moved = [int(trace.raw.argmax()), *[int(gains.argmax())] * bool(gains.max() > 0)]
    wanted = [centre, *moved * (centre == trace.label), *heaviest.tolist(), *alike]
    chosen = list(dict.fromkeys(wanted))[:6]
    classes = [each for each in dict.fromkeys([*alike, *chosen]) if each in chosen]
    about = (
        "Nodes give reliability R; arrows are edges of A. Edges favour a high R, and a class that "
        "was never updated has 1, so the most alike classes need not be linked."
    )
    figure = fixed_page((11, 6.2), f"{about} {caption}")
    left, right = (
        figure.add_axes((0.01, 0.15, 0.46, 0.77)),
        figure.add_axes((0.66, 0.27, 0.3, 0.65)),
    )
    _draw_network(left, graph, class_names, classes, max(1e-9, _edges(graph, classes).max()))
    if not edges.any():
        left.text(0, 0, "With R = 0, a class\nsends no edge", ha="center", va="center")
    left.set_title(titles[0], y=1, fontweight="bold")

    likeliest = trace.posterior.argsort(descending=True, stable=True).tolist()
    barred = list(dict.fromkeys([*moved, *likeliest]))[:5]
    best = [each for each in likeliest if each in barred]
    marks = dict.fromkeys(moved[1:], f"\n(gains most: {gains.max():.3f})")
    rows = np.arange(len(best))
    right.barh(rows - 0.2, trace.raw[best].tolist(), 0.4, label="before the graph")
    right.barh(rows + 0.2, trace.posterior[best].tolist(), 0.4, label="after it", hatch="//")
    right.axvline(method.threshold, color=GREY, linestyle=":", label="threshold")
    names = [short(class_names[i].replace("_", " ")) + marks.get(i, "") for i in best]
    right.set_yticks(rows, names)
    outcome = "updates" if trace.updated else "updates nothing"
    right.set(xlim=(0, 1), xticks=[0, 0.5, 1], ylim=(len(best) + 0.9, -0.6))
    right.set_xlabel(f"probability; this image {outcome}")
    right.set_title(titles[1], y=1, fontweight="bold")
    right.legend(loc="lower right", fontsize=11)
    return figure
