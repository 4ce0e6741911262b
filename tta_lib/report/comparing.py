"""`tta_lib.compare`: one bank or several, and a result that can save itself.

It loads nothing that draws or writes until that is asked for.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.bank.overlap import image_groups
from tta_lib.evaluate import Comparison, comparison
from tta_lib.evaluate.results import ZERO_SHOT
from tta_lib.support.errors import TTAError

# Those of table.csv, beside which each dataset gets one.
_OUR_COLUMNS = "method oracle mean mean_low mean_high gain gain_low gain_high"


class Comparisons(list[Comparison]):
    """A comparison for each bank, with tables over them all."""

    def parts(self) -> list[Comparison]:
        return [part for run in self for part in run.by_bank()]

    @property
    def banks(self) -> list[Bank]:
        return list({run.bank.name: run.bank for run in self.parts()}.values())

    def results(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """A row for each dataset and method."""
        table, banks = pd.concat(run.results(baseline) for run in self.parts()), self.banks
        if len(banks) > 1:
            groups = dict(zip((bank.name for bank in banks), image_groups(banks), strict=True))
            table["image_group"] = table["dataset"].map(groups)
        return table.reset_index(drop=True)

    def prediction_parts(self) -> Iterator[pd.DataFrame]:
        are_several = len(self.banks) > 1
        orders = max(len(each.predicted) for run in self for each in run.outcomes.values())
        for run in self.parts():
            for part in run.prediction_parts(orders):
                yield part.assign(dataset=run.bank.name) if are_several else part

    def predictions(self) -> pd.DataFrame:
        return pd.concat(self.prediction_parts(), ignore_index=True)

    def save(self, out: str | Path, baseline: str = ZERO_SHOT) -> None:
        """Write what `tta evaluate` writes."""
        from tta_lib.report.saving import results_folder, write_results

        with results_folder(out) as stage:
            write_results(self, self.results(baseline), stage, Path(out))


class OneComparison(Comparison):
    def save(self, out: str | Path, baseline: str = ZERO_SHOT) -> None:
        """Write what `tta evaluate` writes."""
        Comparisons([self]).save(out, baseline)


def named_apart(banks: Sequence[Bank], places: Iterable[object]) -> list[Bank]:
    """A bank whose name is another's, or that of one of our columns, gets its place added."""
    if len({bank.multi_label for bank in banks}) > 1:
        raise TTAError("Accuracy and mAP cannot share a mean. Evaluate multi-label banks apart.")
    names = Counter([*_OUR_COLUMNS.split(), *(bank.name for bank in banks)])
    return [
        replace(bank, name=f"{bank.name} in {place}") if names[bank.name] > 1 else bank
        for bank, place in zip(banks, places, strict=False)
    ]


@wraps(comparison.compare, assigned=())
def compare(
    bank: Bank | Iterable[Bank], methods: Iterable[str] | Mapping[str, Any], **running: Any
) -> Any:
    """Run methods on a bank, or on each of several. `.save(out)` writes the tables.

    `methods` lists names, or maps a label to a name, to (name, options) or to a built method.
    `tta_lib.evaluate.compare`, which runs one stream, explains the keywords.
    """
    banks = list(bank) if isinstance(bank, Iterable) and not isinstance(bank, str) else [bank]
    if not banks or not all(isinstance(each, Bank) for each in banks):
        raise TTAError("compare takes a bank or a list of banks. Open each with `load_bank`.")
    choices = comparison.labelled(methods)
    given: Any = named_apart(banks, (f"place {n}" for n in range(1, 1 + len(banks))))
    if isinstance(bank, Bank) or running.get("continual"):
        run = comparison.compare(given[0] if isinstance(bank, Bank) else given, choices, **running)
        return OneComparison(**vars(run))
    return Comparisons(comparison.compare(each, choices, **running) for each in given)
