"""Charts of results. A table's rows carry `dataset` and `backbone`; each pair gets a panel."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tta_lib.report.style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    ORANGE,
    legend_below,
    panels,
    short,
    styled,
)
from tta_lib.report.tables import interval_columns, method_labels

__all__ = [
    "bars",
    "correlation_checks",
    "curves",
    "histograms",
    "intervals",
    "scatters",
    "sensitivity",
]


def _by_panel(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    several = table["backbone"].nunique() > 1
    return {
        textwrap.fill(str(dataset), 30) + (f"\n{backbone}" if several else ""): rows
        for (dataset, backbone), rows in table.groupby(["dataset", "backbone"], sort=False)
    }


@styled()
def intervals(table: pd.DataFrame, value: str, title: str, axis: str) -> Figure:
    """A dot and a 95% interval for each method. Oracles are hollow, and gains get a zero line."""
    table = table.assign(label=method_labels(table))
    labels, groups = list(table["label"].unique()), _by_panel(table)
    size = (3.7, 1.2 + 0.36 * len(labels))
    figure, axes = panels(len(groups), title, size, sharey=True)
    low, high = interval_columns(value)
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        for _, row in rows.iterrows():
            y, oracle = labels.index(row["label"]), row.get("oracle", False)
            colour = ORANGE if oracle else BLUE
            ax.plot([row[low], row[high]], [y, y], color=colour)
            ax.plot(
                row[value], y, "o", ms=9, color=colour, mfc="white" if oracle else colour, mew=2
            )
        if value == "gain":
            ax.axvline(0, color=GREY, lw=1.2)
        ax.set(
            title=name,
            yticks=range(len(labels)),
            yticklabels=labels,
            ylim=(len(labels) - 0.5, -0.5),
        )
        ax.grid(axis="both")
    figure.supxlabel(axis)
    return figure


@styled()
def correlation_checks(table: pd.DataFrame, title: str) -> Figure:
    """`strongest_logits`: each correlation where it was chosen, and on other images."""
    groups = _by_panel(table)
    figure, axes = panels(len(groups), title, (6.2, 5.2), columns=2, sharex=True)
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        y = range(len(rows))
        ax.hlines(y, rows["ci_low"], rows["ci_high"], color=BLUE)
        ax.plot(
            rows["chosen_half"], y, "D", ms=8, color=ORANGE, label="on the images that chose them"
        )
        ax.plot(rows["correlation"], y, "o", ms=9, color=BLUE, label="on the other images")
        ax.axvline(0, color=GREY, lw=1.2)
        ax.set_yticks(y, [short(feature, 22) for feature in rows["feature"]])
        ax.set(title=name, xlabel="Spearman's correlation", ylim=(len(rows) - 0.5, -0.5))
        ax.grid()
    legend_below(figure, *axes[0].get_legend_handles_labels())
    return figure


@styled()
def curves(
    table: pd.DataFrame, x: str, value: str, title: str, axis: str, log_x: bool = False
) -> Figure:
    """A line with a 95% band for each method, against the column `x`."""
    table = table.assign(label=method_labels(table))
    labels, groups = list(table["label"].unique()), _by_panel(table)
    figure, axes = panels(len(groups), title, (3.9, 3.6))
    low, high = interval_columns(value)
    handles = {}
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        for label, line in rows.sort_values(x).groupby("label", sort=False):
            index = labels.index(label) % len(COLOURS)
            look: dict[str, Any] = {"marker": MARKERS[index], "color": COLOURS[index], "ms": 8}
            (handles[label],) = ax.plot(line[x], line[value], **look)
            ax.fill_between(line[x], line[low], line[high], color=COLOURS[index], alpha=0.15, lw=0)
            if len(line) == 1:  # a band would have no width
                ax.vlines(line[x], line[low], line[high], color=COLOURS[index])
        if log_x:
            ax.set_xscale("log")
            ticks = sorted(rows.loc[rows["label"] == labels[0], x].unique())
            ticks = ticks[:: 1 + len(ticks) // 8]
            ax.set_xticks(
                ticks, [f"{tick / 1000:g}k" if tick >= 1000 else f"{tick:g}" for tick in ticks]
            )
            ax.minorticks_off()
        ax.set(title=name, xlabel=x.replace("_", " "))
        ax.grid(axis="y")
    figure.supylabel(axis)
    if len(labels) > 1:
        legend_below(figure, [handles[label] for label in labels], labels)
    return figure


@styled()
def sensitivity(table: pd.DataFrame, title: str) -> Figure:
    """A panel for each `option`, with each dataset's gain against its `value`."""
    figure, axes = panels(table["option"].nunique(), title, (4.2, 4), sharey=True)
    for ax, (option, rows) in zip(axes, table.groupby("option", sort=False), strict=True):
        for index, (name, line) in enumerate(_by_panel(rows).items()):
            colour, marker = COLOURS[index % len(COLOURS)], MARKERS[(index + index // 7) % 7]
            ax.plot(line["value"], line["gain"], marker=marker, color=colour, label=name)
            ax.fill_between(
                line["value"], line["gain_low"], line["gain_high"], color=colour, alpha=0.15, lw=0
            )
        ax.axhline(0, color="black", lw=1.2)
        ax.set_xlabel(str(option).replace("_", " "))
    axes[0].set_ylabel("gain on zero-shot, points")
    legend_below(figure, *axes[0].get_legend_handles_labels())
    return figure


@styled()
def bars(values: Mapping[str, pd.Series], title: str, axis: str) -> Figure:
    """A panel of labelled horizontal bars for each series."""
    longest = max(map(len, values.values()))
    figure, axes = panels(len(values), title, (6, 1.1 + 0.36 * longest), columns=2, sharex=True)
    for ax, (name, series) in zip(axes, values.items(), strict=True):
        drawn = ax.barh(
            range(len(series)), series.to_numpy(), color=BLUE, tick_label=list(series.index)
        )
        ax.bar_label(drawn, fmt="%.2f", padding=3)
        ax.margins(x=0.15)
        ax.invert_yaxis()
        ax.set(title=name, xlabel=axis)
    return figure


@styled()
def histograms(
    samples: Mapping[str, ArrayLike],
    title: str,
    axis: str,
    bins: Any = 30,
    line: float | None = None,
    share: bool = False,
) -> Figure:
    """Overlaid histograms on common bins: counts, or with `share` each sample's percentages."""
    arrays = {name: np.asarray(sample) for name, sample in samples.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(arrays.values())), bins)
    figure, (ax,) = panels(1, title, (11, 3.8))
    for index, (name, sample) in enumerate(arrays.items()):
        counts = np.histogram(sample, edges)[0] * (100 / max(1, len(sample)) if share else 1)
        look = (
            {"fill": True, "alpha": 0.4}
            if index == 0
            else {"lw": 2.5, "ls": ["--", "-"][index % 2]}
        )
        ax.stairs(counts, edges, label=name, color=COLOURS[(3 * index) % len(COLOURS)], **look)
    if line is not None:
        ax.axvline(line, color="black", ls=":")
    ax.set(xlabel=axis, ylabel="% of the sample" if share else "images")
    legend_below(figure)
    return figure


@styled()
def scatters(
    clouds: Mapping[str, pd.DataFrame],
    title: str,
    colour: str | None = None,
    group: str | None = None,
    columns: int = 4,
    legend: bool = False,
) -> Figure:
    """A panel for each table, of its first column against its second, shaded by the
    column `colour`, or with a marker for each value of the column `group`."""
    figure, axes = panels(len(clouds), title, (4.2, 3.9), columns)
    top = max(cloud[colour].max() for cloud in clouds.values()) if colour else None
    for ax, (name, cloud) in zip(axes, clouds.items(), strict=True):
        x, y = cloud.columns[:2]
        look = (
            {"c": cloud[colour], "cmap": "viridis", "vmin": 0, "vmax": top}
            if colour
            else {"alpha": 0.35}
        )
        for index, (kind, part) in enumerate(cloud.groupby(group) if group else [(0, cloud)]):
            if group:
                look = {
                    "color": COLOURS[index % 6],
                    "marker": MARKERS[index % 7],
                    "alpha": 0.8,
                    "label": kind,
                }
            dots = ax.scatter(
                part[x], part[y], s=26 if colour or group else 12, lw=0, rasterized=True, **look
            )
        ax.set(
            title="\n".join(textwrap.fill(line, 32) for line in name.split("\n")),
            xlabel=x,
            ylabel=y,
        )
    if legend:
        legend_below(figure, *axes[0].get_legend_handles_labels())
    if colour:
        figure.colorbar(dots, ax=axes, label=colour, shrink=0.9)
    return figure
