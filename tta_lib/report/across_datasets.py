"""Methods by datasets, as a paper prints them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tta_lib.report import tables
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
                groups = own.get("image_group", own["dataset"])
                mean = mean_over_datasets(own[names].to_numpy().tolist(), groups)
                row |= zip(names, mean, strict=True)
            row |= {name: own[name].sum() for name in ("images", "changed")}
            yield row | {"dataset": f"mean of {len(own)} datasets"}

    return pd.DataFrame(rows())


def paper_table(results: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table as numbers, and for reading: with intervals, and each column's best in bold."""
    mean = means(results)
    numbers = pd.DataFrame({"method": mean["method"], "oracle": mean["oracle"]})
    shown = pd.DataFrame({"method": tables.method_labels(mean)})
    columns = [*_with_score(results).groupby("dataset", sort=False)]
    are_several = len(columns) > 1
    for name, rows in columns + [("mean", mean)] * are_several:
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
    shown[f"{'mean ' * are_several}gain on {mean['baseline'][0]}"] = list(gains)
    return numbers, shown


def write_all(results: pd.DataFrame, folder: Path) -> None:
    """Write the table, its details, and for several datasets a figure of the gains."""
    numbers, shown = paper_table(results)
    orders, kinds = results["orders"].max(), ", ".join(results["stream"].unique())
    note = (
        f"{'mAP' if 'map' in results else 'Accuracy'} in percent, beside each dataset's backbone "
        "and number of images. Brackets are 95% intervals, and a gain's is paired. A method that "
        f"remembers is averaged over {orders} order{'s' * int(orders > 1)} ({kinds}). "
        "An oracle sees labels."
    )
    if (results["protocol"] != "same").any():
        note += " Each method has its authors' prompts, and its gain is on zero-shot with those."
        if unknown := list(results[results["protocol"] == "unknown"]["method"].unique()):
            note += f" Those of {', '.join(unknown)} are unknown, so it has the basic prompt."
    if results.get("image_group", results["dataset"]).nunique() < results["dataset"].nunique():
        note += " Some datasets may share images, and the mean's interval allows for that."
    if results["transductive"].any():
        note += " A transductive method sees all of the images first, so it is never bold."
    tables.write_csv(numbers, folder / "table.csv")
    details = tables.for_reading(results).drop(columns=["note", "views used"], errors="ignore")
    for name, table in {"table": shown, "details": details}.items():
        markdown = f"{tables.to_markdown(table)}\n{tables.markdown_text(note)}\n"
        (folder / f"{name}.md").write_text(markdown, "utf-8", "replace")
        latex = f"{tables.to_latex(table)}\n{tables.latex_text(note)}\n"
        (folder / f"{name}.tex").write_text(latex, "utf-8", "replace")
    if results["dataset"].nunique() > 1:
        _draw_gains(results, folder)


def _draw_gains(results: pd.DataFrame, folder: Path) -> None:
    from tta_lib.report import charts, style

    mean = means(results).assign(backbone=", ".join(results["backbone"].unique()))
    gains = pd.concat([results, mean])
    others = gains[gains["method"] != gains["baseline"]]
    axis = f"gain on {mean['baseline'][0]}, points"
    figure = charts.intervals(others if len(others) else gains, "gain", "Gains by dataset", axis)
    each = results.drop_duplicates("dataset").itertuples()
    sizes = "; ".join(f"{row.dataset} ({row.backbone}): {row.images:,} images" for row in each)
    style.save(figure, f"Bars are paired 95% intervals. {sizes}.", folder / "gains")
