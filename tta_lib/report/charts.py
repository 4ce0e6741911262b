"""Charts of results. A table's rows carry `dataset` and `backbone`; each pair gets a panel."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tta_lib.report.style import (
    BLUE,
    COLOURS,
    GREY,
    MARKERS,
    legend_below,
    panels,
    styled,
)
from tta_lib.report.tables import interval_columns, method_labels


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
def gains_by_stream(table: pd.DataFrame) -> Figure:
    """A cell for each method and kind of stream, with its gain and 95% interval."""
    rows = table[["gain", "gain_low", "gain_high"]].to_numpy()
    text = [f"{gain:+.1f}\n{low:+.1f} to {high:+.1f}" for gain, low, high in rows]
    table = table.assign(method=method_labels(table).str.replace(" (", "\n("), text=text)
    names, kinds = table["method"].unique(), table["stream"].unique()
    gains, cells = (
        table.pivot(index="method", columns="stream", values=column).loc[names, kinds]
        for column in ("gain", "text")
    )
    size = 1.5 + 1.35 * len(kinds), 0.4 + 0.7 * len(names)
    figure, (ax,) = panels(1, "Gain on zero-shot, in points, by kind of stream", size)
    look: dict[str, Any] = {"cmap": "RdBu", "vmin": -14, "vmax": 14, "cbar": False, "linewidths": 2}
    sns.heatmap(gains, annot=cells, fmt="", annot_kws={"size": 11.5}, ax=ax, **look)
    ax.set(xlabel="", ylabel="")
    ax.tick_params(labelrotation=0, length=0, labeltop=True, labelbottom=False)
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
def scatters(clouds: Mapping[str, pd.DataFrame], title: str, colour: str) -> Figure:
    """A panel for each table, of its first column against its second, shaded by `colour`."""
    figure, axes = panels(len(clouds), title, (5.2, 3.9))
    look: dict[str, Any] = {"hue": colour, "palette": "viridis", "lw": 0, "rasterized": True}
    for ax, (name, cloud) in zip(axes, clouds.items(), strict=True):
        sns.scatterplot(cloud, x=cloud.columns[0], y=cloud.columns[1], alpha=0.7, ax=ax, **look)
        sns.move_legend(ax, "center left", bbox_to_anchor=(1, 0.5))
        ax.set_title(textwrap.fill(name, 32))
    return figure
