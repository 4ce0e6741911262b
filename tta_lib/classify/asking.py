"""A folder's table of answers when a person gives some labels, or is asked for them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from tta_lib.classify.ranking import ranked_columns
from tta_lib.data.known import NONE_OF_THESE, Given, labelled_sample, random_draw
from tta_lib.evaluate.metrics import accuracy_interval
from tta_lib.methods.ours.few_labels import MOST_JOINED, FewLabels
from tta_lib.support.errors import TTAError
from tta_lib.support.text_files import any_names

MOST_ASKED = MOST_JOINED // 4


class Asking(NamedTuple):
    known: Given | None = None
    ask: int = 0
    sample: int = 0

    def __bool__(self) -> bool:
        return self.known is not None or bool(self.ask or self.sample)

    def check(self, method: str) -> None:
        if self and method != "collection":
            raise TTAError(
                f"known, ask and sample build on collection. Leave out the method {method}."
            )
        for name, count, most in ("ask", self.ask, MOST_ASKED), ("sample", self.sample, 10**9):
            if not isinstance(count or 0, int | np.integer) or not 0 <= (count or 0) <= most:
                raise TTAError(f"{name} must be a whole number from 0 to {most:,}, not {count!r}.")


def _ranked(found: Tensor, class_names: Sequence[str], top: int) -> dict[str, np.ndarray]:
    columns, names = (
        ranked_columns(top, class_names),
        np.array([*class_names, NONE_OF_THESE], object),
    )
    shares, labels = (each.T.cpu().numpy() for each in found.topk(len(columns) // 2))
    pairs = zip(names[labels], shares.astype(float), strict=True)
    return dict(zip(columns, (each for pair in pairs for each in pair), strict=True))


def _numbered(chosen: Sequence[str]) -> pd.Series:
    return pd.Series(range(1, 1 + len(chosen)), chosen, "Int64")


@any_names()
def taught_table(
    method: FewLabels,
    answered: list[str],
    paths: list[str],
    class_names: list[str],
    known: Mapping[str, int],
    asking: Asking,
    top: int,
) -> pd.DataFrame:
    """A row for each of `paths`. The method's rows are `answered`; the rest were unreadable."""
    rows = {path: row for row, path in enumerate(answered)}
    given = {rows[path]: label for path, label in known.items() if path in rows}
    found = method.probabilities(given)
    table = pd.DataFrame(_ranked(found, class_names, top), answered).reindex(paths)
    for path in known.keys() - rows.keys():
        table.loc[path, ["label", "confidence"]] = [*class_names, NONE_OF_THESE][known[path]], 1.0
    table["known"] = table.index.isin(list(known))
    asked = method.ask(given, found, asking.ask) if asking.ask else []
    table["ask"] = _numbered([answered[row] for row in asked])
    if asking.sample:
        table["sample"] = _numbered(random_draw(answered)[: asking.sample])
    if len(given) < len(rows) and (sample := [rows[p] for p in labelled_sample(known, answered)]):
        others = {row: given[row] for row in given.keys() - set(sample)}
        answers = method.probabilities(others)[sample].argmax(dim=1).cpu().numpy()
        table.attrs["sample"] = len(sample)
        table.attrs["accuracy"] = tuple(accuracy_interval(answers == [given[r] for r in sample]))
    return table
