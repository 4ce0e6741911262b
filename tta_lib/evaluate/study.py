"""Comparisons on several banks, or along several kinds of stream, and the queries over them all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.bank.overlap import image_groups
from tta_lib.evaluate.fingerprints import fingerprint
from tta_lib.evaluate.metrics import mean_over_datasets
from tta_lib.evaluate.results import GAIN, VALUE, ZERO_SHOT, Comparison, require_saver


def counted_once(runs: Iterable[Comparison]) -> list[Comparison]:
    """Without any that has the features, labels and prompts of an earlier one, by another name."""
    found: dict[str, Comparison] = {}
    for run in runs:
        is_continual = run.stream.endswith("continual")  # where a second pass is no repetition
        found.setdefault(
            fingerprint(run.bank, run.bank.text_features, is_continual and id(run)), run
        )
    return list(found.values())


class Study(list[Comparison]):
    def save(
        self, out: str | Path, baseline: str = ZERO_SHOT, names: Mapping[str, str] = {}
    ) -> None:
        """Write what `tta evaluate` writes. `names` renames methods and datasets in its table."""
        require_saver(self[0].saver)(self, out, baseline, names)

    def parts(self) -> list[Comparison]:
        """With a continual run cut into its banks."""
        return [part for run in self for part in run.by_bank()]

    @property
    def banks(self) -> list[Bank]:
        """One of each name: the largest, since a kind of stream may leave images out."""
        found: dict[str, Bank] = {}
        for bank in (bank for run in self for bank in run.banks or [run.bank]):
            found[bank.name] = max(found.get(bank.name, bank), bank, key=len)
        return list(found.values())

    def _image_groups(self) -> dict[str, int]:
        return dict(zip((bank.name for bank in self.banks), image_groups(self.banks), strict=True))

    def results(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """A row for each dataset, kind of stream and method."""
        table = pd.concat(run.results(baseline) for run in self.parts())
        if len(self.banks) > 1:
            table["image_group"] = table["dataset"].map(self._image_groups())
        return table.reset_index(drop=True)

    def means(self, baseline: str = ZERO_SHOT) -> pd.DataFrame:
        """A row for each kind of stream and method: the plain mean over the datasets."""
        together, groups, rows = defaultdict(list), self._image_groups(), []
        for run in self.parts():
            for name in run.names:
                together[run.stream, name].append(run)
        for (stream, name), every in together.items():
            runs, outcome = counted_once(every), every[0].outcomes[name]
            shared = [groups[run.bank.name] for run in runs]
            score = mean_over_datasets([run.measure(name) for run in runs], shared)
            gain = mean_over_datasets([run.gain(name, baseline) for run in runs], shared)
            metric = "map" if runs[0].bank.multi_label else "accuracy"
            rows.append(
                {"method": name, "oracle": outcome.oracle, "transductive": outcome.transductive}
                | {"dataset": f"mean of {len(runs)} datasets", "stream": stream}
                | {"backbone": ", ".join(dict.fromkeys(run.bank.backbone for run in runs))}
                | {"images": sum(int(run.bank.scored.sum()) for run in runs), "baseline": baseline}
                | dict(zip((metric, *VALUE, *GAIN), (*score, *gain), strict=True))
                | {"changed": sum(run.changed(name, baseline) for run in runs)}
            )
        return pd.DataFrame(rows)

    def times(self) -> pd.DataFrame:
        return pd.concat((run.times() for run in self.parts()), ignore_index=True)

    def prediction_parts(self) -> Iterator[pd.DataFrame]:
        has_banks, has_kinds = len(self.banks) > 1, len({run.stream for run in self}) > 1
        orders = max(run.most_orders() for run in self)
        for run in self.parts():
            columns = {"dataset": run.bank.name} if has_banks else {}
            columns |= {"stream": run.stream} if has_kinds else {}
            yield from (part.assign(**columns) for part in run.prediction_parts(orders))

    def predictions(self) -> pd.DataFrame:
        return pd.concat(self.prediction_parts(), ignore_index=True)
