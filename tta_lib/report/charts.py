"""Charts of results. A table's rows carry `dataset` and `backbone`; each pair gets a panel."""

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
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
    """A dot and a 95% interval for each method. Oracles are marked, and gains share one scale."""
    table = table.assign(method=method_labels(table))
    groups, (low, high) = _by_panel(table), interval_columns(value)
    figure, axes = panels(
        len(groups), title, (3.7, 1.2 + 0.36 * table["method"].nunique()), sharey=True
    )
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        if value == "gain":
            ax.sharex(axes[0])
            ax.axvline(0, color=GREY, lw=1.2)
        sns.scatterplot(rows, x=value, y="method", s=100, color=BLUE, ax=ax)
        ax.hlines(rows["method"], rows[low], rows[high], color=BLUE)
        ax.set(title=name, xlabel="", ylabel="", ylim=(table["method"].nunique() - 0.5, -0.5))
        ax.grid()
    figure.supxlabel(axis)
    return figure


@styled()
def correlation_checks(table: pd.DataFrame, title: str) -> Figure:
    """`strongest_logits`: each correlation where it was chosen, and on other images."""
    groups = _by_panel(table)
    figure, axes = panels(len(groups), title, (6.2, 5.2), columns=2, sharex=True)
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        y = [short(feature, 22) for feature in rows["feature"]]
        ax.hlines(y, rows["ci_low"], rows["ci_high"], color=BLUE)
        ax.plot(rows["chosen_half"], y, "D", color=ORANGE, label="on the images that chose them")
        ax.plot(rows["correlation"], y, "o", color=BLUE, label="on the other images")
        ax.axvline(0, color=GREY, lw=1.2)
        ax.set(title=name, xlabel="Spearman's correlation", ylim=(len(y) - 0.5, -0.5))
    legend_below(figure, axes)
    return figure


def _bands(ax: Axes, lines: Mapping[str, pd.DataFrame], x: str, value: str, names: list) -> None:
    """seaborn draws only the intervals that it computes itself, and ours are paired."""
    low, high = interval_columns(value)
    for name, line in lines.items():
        index, line = names.index(name), line.sort_values(x)
        colour, marker = COLOURS[index % 7], MARKERS[(index + index // 7) % 7]
        ax.plot(line[x], line[value], marker=marker, color=colour, ms=8, label=name)
        ax.fill_between(line[x], line[low], line[high], color=colour, alpha=0.15)
    ax.grid(axis="y")


@styled()
def curves(
    table: pd.DataFrame, x: str, value: str, title: str, axis: str, log_x: bool = False
) -> Figure:
    """A line with a 95% band for each method, against the column `x`."""
    table = table.assign(method=method_labels(table))
    names, groups = list(table["method"].unique()), _by_panel(table)
    figure, axes = panels(len(groups), title, (3.9, 3.6))
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        _bands(ax, dict(list(rows.groupby("method", sort=False))), x, value, names)
        ax.set(title=name, xlabel=x.replace("_", " "), xscale="log" if log_x else "linear")
        if log_x:
            ticks = sorted(rows.loc[rows["method"] == names[0], x].unique())
            ax.set_xticks(ticks, [f"{t / 1000:g}k" if t >= 1000 else f"{t:g}" for t in ticks])
            ax.minorticks_off()
    figure.supylabel(axis)
    legend_below(figure, axes)
    return figure


@styled()
def sensitivity(table: pd.DataFrame, title: str) -> Figure:
    """A panel for each `option`, with each dataset's gain against its `value`."""
    figure, axes = panels(table["option"].nunique(), title, (4.2, 4), sharey=True)
    for ax, (option, rows) in zip(axes, table.groupby("option", sort=False), strict=True):
        _bands(ax, _by_panel(rows), "value", "gain", list(_by_panel(table)))
        ax.axhline(0, color="black", lw=1.2)
        ax.set_xlabel(str(option).replace("_", " "))
    axes[0].set_ylabel("gain on zero-shot, points")
    legend_below(figure, axes)
    return figure


@styled()
def bars(values: Mapping[str, pd.Series], title: str, axis: str) -> Figure:
    """A panel of horizontal bars for each series."""
    longest = max(map(len, values.values()))
    figure, axes = panels(len(values), title, (6, 1.1 + 0.36 * longest), columns=2, sharex=True)
    for ax, (name, series) in zip(axes, values.items(), strict=True):
        sns.barplot(series, orient="y", errorbar=None, color=BLUE, ax=ax)
        ax.set(title=name, xlabel=axis, ylabel="")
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
    figure, (ax,) = panels(1, title, (11, 3.8))
    arrays = {name: np.asarray(sample) for name, sample in samples.items()}
    stat = "percent" if share else "count"
    sns.histplot(arrays, bins=bins, stat=stat, common_norm=False, element="step", ax=ax)
    if line is not None:
        ax.axvline(line, color="black", ls=":")
    ax.set(xlabel=axis, ylabel="% of the sample" if share else "images")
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
    figure, axes = panels(len(clouds), title, (5.2, 3.9), columns)
    look: dict[str, Any] = {"hue": colour or group, "style": group, "lw": 0, "rasterized": True}
    look |= {"palette": "viridis" if colour else "colorblind" if group else None}
    look |= {"legend": "auto" if legend or colour else False}
    for ax, (name, cloud) in zip(axes, clouds.items(), strict=True):
        sns.scatterplot(cloud, x=cloud.columns[0], y=cloud.columns[1], alpha=0.7, ax=ax, **look)
        if ax.get_legend():
            sns.move_legend(ax, "center left", bbox_to_anchor=(1, 0.5))
        ax.set_title("\n".join(textwrap.fill(line, 32) for line in name.split("\n")))
    return figure
