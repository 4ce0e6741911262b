"""Charts of results. A table's rows carry `dataset` and `backbone`; each pair gets a panel."""

import re
import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tta_lib.report.style import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    MARKERS,
    RED,
    legend_below,
    panels,
    styled,
)
from tta_lib.report.tables import interval_columns, method_labels


def _by_panel(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    varying = [
        name for name in ("backbone", "stream") if name in table and table[name].nunique() > 1
    ]
    return {
        "\n".join(textwrap.fill(str(part), 30) for part in parts): rows
        for parts, rows in table.groupby(["dataset", *varying], sort=False)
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
        ax.plot(rows[value], rows["method"], "o", ms=10, color=BLUE)
        ax.hlines(rows["method"], rows[low], rows[high], color=BLUE)
        ax.set(title=name, xlabel="", ylabel="", ylim=(table["method"].nunique() - 0.5, -0.5))
        ax.grid()
    figure.supxlabel(axis)
    return figure


@styled()
def gains_by_stream(table: pd.DataFrame) -> Figure:
    """A cell for each method and kind of stream, with its gain and 95% interval."""
    import seaborn as sns  # here, as it takes long to load and most charts do without it

    rows = table[["gain", "gain_low", "gain_high"]].to_numpy()
    text = [f"{gain:+.1f}\n{low:+.1f} to {high:+.1f}" for gain, low, high in rows]
    table = table.assign(method=method_labels(table).str.replace(" (", "\n("), text=text)
    names, kinds = table["method"].unique(), table["stream"].unique()
    gains, cells = (
        table.pivot(index="method", columns="stream", values=column).loc[names, kinds]
        for column in ("gain", "text")
    )
    size = 1.5 + 1.35 * len(kinds), 0.4 + 0.7 * len(names)
    title = f"Gain on {table['baseline'].iloc[0]}, in points, by kind of stream"
    figure, (ax,) = panels(1, title, size)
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
def reliability(table: pd.DataFrame) -> Figure:
    """Accuracy against confidence, for the rows of `Comparison.reliability`."""
    table = table.assign(method=method_labels(table))
    names, groups = list(table["method"].unique()), _by_panel(table)
    figure, axes = panels(len(groups), "Is each method as right as it is sure?", (3.9, 4.2))
    for ax, (name, rows) in zip(axes, groups.items(), strict=True):
        ax.plot([0, 100], [0, 100], color=GREY, lw=1.2, ls="--")
        _bands(ax, dict(list(rows.groupby("method", sort=False))), "confidence", "accuracy", names)
        ax.set(title=name, xlabel="confidence, %", xlim=(-2, 102), ylim=(-2, 102), aspect=1)
    axes[0].set_ylabel("accuracy, %")
    legend_below(figure, axes)
    return figure


@styled()
def readings(table: pd.DataFrame, title: str) -> Figure:
    """Each `reading`'s gain, sorted, over a grid of the choices that make it.

    A reading is written as options are, "a=1 b=2". One with no choice is the paper as printed.
    """
    table = table.round({"gain": 4}).sort_values(["gain", "kindest"], ignore_index=True)
    made = [re.findall(r"\S+=\S+", reading) for reading in table["reading"]]
    choices = sorted({choice for each in made for choice in each})
    figure, (above, below) = panels(
        2, title, (11, 1.7 + 0.17 * len(choices)), 1, sharex=True, height_ratios=[9, len(choices)]
    )
    marks = dict.fromkeys(table.index[table["kindest"]], (GREEN, "s", "the kindest"))
    marks |= {place: (RED, "D", "as printed") for place, each in enumerate(made) if not each}
    for place, row in enumerate(table.itertuples()):
        colour, marker, label = marks.get(place, (BLUE, "o", "another reading"))
        above.vlines(place, row.gain_low, row.gain_high, color=colour)
        above.plot(place, row.gain, marker, ms=9, color=colour, label=label)
        rows = [choices.index(choice) for choice in made[place]]
        below.plot([place] * len(rows), rows, marker, ms=8, color=colour)
    above.axhline(0, color="black", lw=1.2)
    above.set_ylabel("gain on zero-shot,\npoints")
    below.set_yticks(range(len(choices)), [choice.replace("=", ": ") for choice in choices])
    below.set(ylim=(len(choices) - 0.5, -0.5), xticks=range(len(made)), xticklabels=[])
    below.set_xlabel("each column is a reading, and its dots are where it departs from the print")
    above.grid(axis="y")
    below.grid()
    legend_below(figure, [above])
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
    import seaborn as sns

    figure, axes = panels(len(clouds), title, (5.2, 3.9))
    look: dict[str, Any] = {"hue": colour, "palette": "viridis", "lw": 0, "rasterized": True}
    for ax, (name, cloud) in zip(axes, clouds.items(), strict=True):
        sns.scatterplot(cloud, x=cloud.columns[0], y=cloud.columns[1], alpha=0.7, ax=ax, **look)
        sns.move_legend(ax, "center left", bbox_to_anchor=(1, 0.5))
        ax.set_title(textwrap.fill(name, 32))
    return figure
