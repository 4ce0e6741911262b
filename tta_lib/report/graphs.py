"""SURE's graph, as matrices, as named nodes and as a table."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from torch import Tensor

from tta_lib.methods.sure import Graph, Sure
from tta_lib.report.style import GREY, panels, short, styled

__all__ = ["describe_graph", "describe_step", "matrices", "networks"]


def describe_graph(
    graph: Graph, class_names: Sequence[str], classes: Sequence[int] | None = None
) -> pd.DataFrame:
    """A row for each class: its reliability, and its heaviest outgoing edges."""
    rows = []
    for source in range(len(class_names)) if classes is None else classes:
        edges = graph.adjacency[source]
        targets = [
            i for i in edges.argsort(descending=True, stable=True)[:4].tolist() if edges[i] > 0
        ]
        rows.append(
            {
                "class": class_names[source],
                "reliability": round(float(graph.reliability[source]), 3),
                "heaviest edges": ", ".join(f"{class_names[i]} {edges[i]:.3f}" for i in targets),
            }
        )
    return pd.DataFrame(rows)


def describe_step(method: Sure, class_names: Sequence[str]) -> dict[str, object]:
    """What the latest image did: the answer before and after the graph, and any update."""
    trace = method.trace
    if trace is None:
        raise ValueError("there is no step to describe yet: call step first")
    return {
        "raw answer": class_names[int(trace.raw.argmax())],
        "p": round(float(trace.raw.max()), 3),
        "answer": class_names[trace.label],
        "posterior": round(trace.confidence, 3),
        "updated": trace.updated,
        "reliability now": round(float(method.reliabilities()[trace.label]), 3),
    }


@styled()
def matrices(
    named: Mapping[str, Tensor], class_names: Sequence[str], title: str, columns: int = 4
) -> Figure:
    """Annotated heat maps on one scale from 0 to 1. Rows send and columns receive."""
    side = 1.1 + 0.66 * len(class_names)
    figure, axes = panels(len(named), title, (side, side + 0.2), columns, sharey=True)
    for ax, (name, matrix) in zip(axes, named.items(), strict=True):
        values = matrix.cpu().numpy()
        ax.imshow(values, cmap="Blues", vmin=0, vmax=1)
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if value > 0.6 else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
        ticks = range(len(class_names))
        ax.set_xticks(ticks, class_names, rotation=35, ha="right")
        ax.set(title=name, yticks=ticks, yticklabels=class_names)
        ax.spines[:].set_visible(False)
    return figure


@styled()
def networks(
    graphs: Mapping[str, Graph], class_names: Sequence[str], classes: Sequence[int], title: str
) -> Figure:
    """The same few classes in each graph. Shade is reliability; an arrow's width is its weight."""
    figure, axes = panels(len(graphs), title, (5.2, 4.8), columns=3)
    angles = [2 * math.pi * (index + 0.5) / len(classes) for index in range(len(classes))]
    places = np.array([(math.sin(angle), math.cos(angle)) for angle in angles])
    parts = [
        graph.adjacency[list(classes)][:, list(classes)].cpu().numpy() for graph in graphs.values()
    ]
    heaviest = max(1e-9, *(part.max() for part in parts))
    for ax, (name, graph), part in zip(axes, graphs.items(), parts, strict=True):
        for source, target in zip(*part.nonzero(), strict=True):
            look: dict[str, Any] = {
                "lw": 3 * part[source, target] / heaviest,
                "color": GREY,
                "alpha": 0.55,
            }
            look |= {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.1", "mutation_scale": 14}
            ax.add_patch(
                FancyArrowPatch(places[source], places[target], shrinkA=20, shrinkB=20, **look)
            )
        scores = graph.reliability[list(classes)].cpu().numpy()
        nodes = ax.scatter(
            places[:, 0],
            places[:, 1],
            c=scores,
            s=1300,
            cmap="Blues",
            vmin=0,
            vmax=1,
            ec="black",
            zorder=3,
        )
        for (x, y), index, score in zip(places, classes, scores, strict=True):
            ax.text(
                x,
                y,
                f"{score:.2f}",
                ha="center",
                va="center",
                color="white" if score > 0.6 else "black",
                fontsize=11,
            )
            label = textwrap.fill(short(class_names[index].replace("_", " "), 22), 12)
            ax.text(
                1.1 * x,
                y + math.copysign(0.24, y),
                label,
                ha="center",
                va="bottom" if y > 0 else "top",
                fontsize=12,
                bbox={"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1},
            )
        ax.set(title=name, xlim=(-1.45, 1.45), ylim=(-1.5, 1.5), aspect="equal")
        ax.axis("off")
    figure.colorbar(nodes, ax=axes, label="reliability R", shrink=0.7)
    return figure
