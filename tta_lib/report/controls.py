"""Our accuracies beside the printed ones, to check that the harness works."""

from collections.abc import Iterable

import pandas as pd

from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.evaluate import Comparison
from tta_lib.report.quoted import quoted_row

# A method -> the table and row in which one of the two papers prints it.
_PRINTED = {name.lower(): ("sure_table02", name) for name in ("TDA", "DPE", "BCA", "ZERO", "SURE")}
_PRINTED |= {
    "zero-shot": ("sure_table02", "zero-shot"),
    "entropy": ("rta_table11", "entropy, 64 views"),
    "ceiling": ("rta_table11", "ceiling (oracle), 64 views"),
    "rta": ("rta_table04", "RTA"),
}


def printed_accuracy(method: str, benchmark: str | None, backbone: str) -> float:
    """A quoted accuracy across domains, or NaN if neither paper has a legible one."""
    table, row = _PRINTED.get(method, ("", ""))
    return float(quoted_row(table, backbone, row, "accuracy").get(benchmark, "nan"))


def beside_printed(runs: Iterable[Comparison]) -> pd.DataFrame:
    """A row for each method. On a part of a split, read the interval before the difference."""
    tables = []
    for run in runs:
        bank, table = run.bank, run.results()
        printed = [printed_accuracy(name, bank.benchmark, bank.backbone) for name in table.method]
        size = BENCHMARKS[bank.benchmark].images if bank.benchmark else None
        columns = ["dataset", "backbone", "images", "method", "oracle", "prompts", "protocol"]
        tables.append(
            table[[*columns, "orders", "order_sd", "accuracy", "ci_low", "ci_high"]]
            .assign(printed=printed, difference=(table.accuracy - printed).round(2))
            .assign(whole_split=len(bank) == size)
            .rename(columns={"printed": "printed (quoted)"})
        )
    return pd.concat(tables or [pd.DataFrame()], ignore_index=True)
