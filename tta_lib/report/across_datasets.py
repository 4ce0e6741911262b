"""Methods by datasets, as a paper prints them."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tta_lib.evaluate.results import GAIN, VALUE
from tta_lib.report import latex, tables


def paper_table(results: pd.DataFrame, means: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as numbers, and for reading: with intervals, and each column's best in bold."""
    score, keys = "map" if "map" in results else "accuracy", ["stream", "method"]
    numbers = means[["stream", "method", "oracle"]].copy()
    shown = numbers[keys].assign(method=tables.method_labels(means))
    columns = [*results.groupby("dataset", sort=False)]
    are_several = len(columns) > 1
    for name, rows in columns + [("mean", means)] * are_several:
        rows = means[keys].merge(rows)
        scores = rows[score].round(2)
        competing = scores.mask(rows["oracle"] | rows["transductive"])
        is_best = competing == competing.groupby(rows["stream"]).transform("max")
        model = "" if name == "mean" else f"{rows['backbone'][0]}, "
        sizes = " to ".join(f"{n:,}" for n in sorted({rows["images"].min(), rows["images"].max()}))
        numbers[name] = rows[score]
        shown[f"{name} ({model}{sizes})"] = [
            (tables.Bold if best else str)(f"{value:.2f}")
            for value, best in zip(scores, is_best, strict=True)
        ]
    numbers[["mean_low", "mean_high", *GAIN]] = means[[*VALUE, *GAIN]]
    gains = (f"{v:+.2f} [{low:+.2f}, {high:+.2f}]" for v, low, high in means[[*GAIN]].to_numpy())
    shown[f"{'mean ' * are_several}gain on {means['baseline'][0]}"] = list(gains)
    if means["stream"].nunique() == 1:
        return numbers.drop(columns="stream"), shown.drop(columns="stream")
    return numbers, shown


def _caption(results: pd.DataFrame, means: pd.DataFrame) -> str:
    orders, kinds = results["orders"].max(), ", ".join(results["stream"].unique())
    datasets = results["dataset"].nunique()
    note = (
        f"{'mAP' if 'map' in results else 'Accuracy'} in percent, beside each dataset's backbone "
        "and number of images. Brackets are 95% intervals, and a gain's is paired."
    )
    if orders > 1:
        note += f" Whatever depends on the order is a mean of {orders} orders ({kinds}), "
        note += "and its interval covers their spread."
    elif results["note"].str.contains("One order").any():
        note += f" There is one order ({kinds}), so no interval shows how much the order matters."
    if (results["protocol"] != "same").any():
        note += " Each method has its authors' prompts, and its gain is on zero-shot with those."
        if unknown := list(results[results["protocol"] == "unknown"]["method"].unique()):
            note += f" Those of {', '.join(unknown)} are unknown, so it has the basic prompt."
    if (means["dataset"] != f"mean of {datasets} datasets").any():
        note += " A dataset that is here under two names counts once in the mean."
    elif results.get("image_group", results["dataset"]).nunique() < datasets:
        note += " Some datasets may share images, and the mean's interval allows for that."
    if results["transductive"].any():
        note += " A transductive method sees all of the images first, so it is never bold."
    return note + " An oracle sees labels." * bool(results["oracle"].any())


def write_all(
    results: pd.DataFrame, means: pd.DataFrame, folder: Path, names: Mapping[str, str] = {}
) -> None:
    """Write the table, its details, and for several datasets or streams a figure of the gains."""
    tables.write_csv(paper_table(results, means)[0], folder / "table.csv")
    results, means = (tables.renamed(each, names) for each in (results, means))
    note, has_kinds = _caption(results, means), means["stream"].nunique() > 1
    details = tables.for_reading(results).drop(columns=["note", "views used"], errors="ignore")
    details = details[["dataset", *details.columns.drop(["dataset", "backbone", "images"])]]
    forms = {"table": (paper_table(results, means)[1], 1), "details": (details, 2)}
    for name, (table, leading) in forms.items():
        markdown = f"{tables.to_markdown(table)}\n{tables.markdown_text(note)}\n"
        (folder / f"{name}.md").write_text(markdown, "utf-8", "replace")
        label = "tab:results" if name == "table" else "tab:details"
        text = latex.floats(table, note, label, leading + has_kinds)
        (folder / f"{name}.tex").write_text(text, "utf-8", "replace")
    if has_kinds or results["dataset"].nunique() > 1:
        _draw_gains(results, means, folder)


def _draw_gains(results: pd.DataFrame, means: pd.DataFrame, folder: Path) -> None:
    from tta_lib.report import charts, style

    has_kinds = means["stream"].nunique() > 1
    gains = means if has_kinds else pd.concat([results, means])
    others = gains[gains["method"] != gains["baseline"]]
    gains, axis = others if len(others) else gains, f"gain on {means['baseline'][0]}, points"
    if has_kinds:
        figure, what = charts.gains_by_stream(gains), "Means over the datasets, with"
    else:
        figure, what = charts.intervals(gains, "gain", "Gains by dataset", axis), "Bars are"
    style.save(figure, f"{what} paired 95% intervals. {tables.sizes(results)}", folder / "gains")
