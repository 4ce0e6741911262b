"""Methods by datasets, as a paper prints them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tta_lib.report import charts, style, tables
from tta_lib.report.means import mean_over_datasets

_VALUE, _GAIN = ["score", "ci_low", "ci_high"], ["gain", "gain_low", "gain_high"]


def _with_score(results: pd.DataFrame) -> pd.DataFrame:
    return results.assign(score=results["map" if "map" in results else "accuracy"])


def means(results: pd.DataFrame) -> pd.DataFrame:
    """A row for each method: the plain mean over the datasets, with its paired interval.

    `results` has an `image_group` for each dataset, as `image_groups` gives them.
    """

    def rows() -> Iterator[dict[str, object]]:
        for _, own in _with_score(results).groupby("method", sort=False):
            row = own.iloc[0][["method", "oracle", "transductive", "baseline"]].to_dict()
            for names in (_VALUE, _GAIN):
                mean = mean_over_datasets(own[names].to_numpy().tolist(), own["image_group"])
                row |= zip(names, mean, strict=True)
            row |= {name: own[name].sum() for name in ("images", "changed")}
            yield row | {"dataset": f"mean of {len(own)} datasets"}

    return pd.DataFrame(rows())


def paper_table(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as numbers, and for reading: with intervals, and each column's best in bold."""
    mean = means(results)
    numbers = pd.DataFrame({"method": mean["method"], "oracle": mean["oracle"]})
    shown = pd.DataFrame({"method": tables.method_labels(mean)})
    for name, rows in [*_with_score(results).groupby("dataset", sort=False), ("mean", mean)]:
        scores, about = rows["score"].round(2), rows.iloc[0]
        competes = ~(rows["oracle"] | rows["transductive"])
        is_best = competes & (scores == scores[competes].max())
        model = f"{about['backbone']}, " if "backbone" in rows else ""
        numbers[name] = rows["score"].to_numpy()
        shown[f"{name} ({model}{about['images']:,})"] = [
            (tables.Bold if best else str)(f"{score:.2f}")
            for score, best in zip(scores, is_best, strict=True)
        ]
    numbers[["mean_low", "mean_high", *_GAIN]] = mean[_VALUE[1:] + _GAIN]
    gains = (f"{v:+.2f} [{low:+.2f}, {high:+.2f}]" for v, low, high in mean[_GAIN].to_numpy())
    shown[f"mean gain on {mean['baseline'][0]}"] = list(gains)
    return numbers, shown


def write_all(results: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """Write table.csv, .md and .tex, and gains.png and .pdf. Returns the table for reading."""
    numbers, shown = paper_table(results)
    note = (
        f"{'mAP' if 'map' in results else 'Accuracy'} in percent. Headings give the backbone "
        "and the number of images. Brackets are paired 95% intervals. An oracle sees labels."
    )
    if (results["protocol"] != "same").any():
        note += " Each method has its authors' prompts, and its gain is on zero-shot with those."
        if unknown := list(results[results["protocol"] == "unknown"]["method"].unique()):
            note += f" Those of {', '.join(unknown)} are unknown, so it has the basic prompt."
    if results["image_group"].nunique() < results["dataset"].nunique():
        note += " Some datasets may share images, and the mean's interval allows for that."
    if results["transductive"].any():
        note += " A transductive method sees all of the images first, so it is never bold."
    tables.write_csv(numbers, folder / "table.csv")
    markdown = f"{tables.to_markdown(shown)}\n{note}\n"
    (folder / "table.md").write_text(markdown, "utf-8", "replace")
    latex = f"{tables.to_latex(shown)}\n{tables.latex_text(note)}\n"
    (folder / "table.tex").write_text(latex, "utf-8", "replace")

    mean = means(results).assign(backbone=", ".join(results["backbone"].unique()))
    gains = pd.concat([results, mean])
    others = gains[gains["method"] != gains["baseline"]]
    axis = f"gain on {mean['baseline'][0]}, points"
    figure = charts.intervals(others if len(others) else gains, "gain", "Gains by dataset", axis)
    each = results.drop_duplicates("dataset").itertuples()
    sizes = "; ".join(f"{row.dataset} ({row.backbone}): {row.images:,} images" for row in each)
    style.save(figure, f"Bars are paired 95% intervals. {sizes}.", folder / "gains")
    return shown
