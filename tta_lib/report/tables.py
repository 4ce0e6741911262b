"""Tables for people and for files."""

from pathlib import Path

import pandas as pd

__all__ = ["readable", "write_csv"]


def _as_text(value: object) -> object:
    """Keep a spreadsheet from running a class or file name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{value}" if is_formula else value


def write_csv(table: pd.DataFrame, path: Path) -> None:
    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    table = table.assign(**{str(name): table[name].map(_as_text) for name in text_columns})
    table.to_csv(path, index=False, float_format="%.6g", lineterminator="\n", errors="replace")


def method_labels(results: pd.DataFrame) -> pd.Series:
    """Method names, with every oracle marked."""
    if "oracle" not in results:
        return results["method"]
    return results["method"].where(~results["oracle"], results["method"] + " (oracle)")


def readable(results: pd.DataFrame) -> pd.DataFrame:
    """`Comparison.results`, with each value and its 95% interval in one cell."""

    def cells(value: str, low: str, high: str, form: str) -> list[str]:
        rows = results[[value, low, high]].itertuples(index=False)
        return [f"{v:{form}} [{lo:{form}}, {hi:{form}}]" for v, lo, hi in rows]

    known = ("dataset", "backbone", "images")
    table = results[[name for name in known if name in results]].copy()
    table["method"] = method_labels(results)
    table["accuracy %"] = cells("accuracy", "ci_low", "ci_high", ".2f")
    table[f"gain on {results['baseline'].iloc[0]}"] = cells("gain", "gain_low", "gain_high", "+.2f")
    table["ECE %"] = cells("ece", "ece_low", "ece_high", ".1f")
    table["views"] = results["views_used"].round(1)
    return table
