"""Many methods on many banks, with a reason for each pairing that cannot run."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tta_lib.bank import Bank
from tta_lib.evaluate import Comparison, Interval, accuracy_interval, calibration_error
from tta_lib.report.means import mean_interval, order_deviation
from tta_lib.report.paper_tables import cell


def _measure(run: Comparison, name: str, metric: str) -> Interval | str:
    outcome, correct = run.outcomes[name], run.correct(name)
    if metric == "mAP":
        return run.mean_average_precision(name)
    if metric == "SD between orders":
        return order_deviation(correct) if len(correct) > 1 else "it needs two or more orders"
    measures: dict[str, Callable[[], Interval]] = {
        "accuracy": lambda: accuracy_interval(correct),
        "gain": lambda: run.gain(name),
        "ECE": lambda: calibration_error(outcome.confidence, correct),
        "seconds for each image": lambda: mean_interval(outcome.seconds.ravel()),
    }
    return measures[metric]()


@dataclass
class Trials:
    """Get one from `Lesson.trials`."""

    runs: list[Comparison] = field(default_factory=list)
    obstacles: list[dict[str, str]] = field(default_factory=list)  # for each run: label -> reason
    joined: list[str] = field(default_factory=list)  # a plug-in's methods

    def on(self, banks: Iterable[Bank]) -> "Trials":
        """Only the runs on these banks."""
        wanted = {(bank.name, bank.backbone, bank.views, bank.prompts) for bank in banks}
        kept = [
            i
            for i, run in enumerate(self.runs)
            if (run.bank.name, run.bank.backbone, run.bank.views, run.bank.prompts) in wanted
        ]
        return Trials([self.runs[i] for i in kept], [self.obstacles[i] for i in kept], self.joined)

    def cells(
        self, labels: Iterable[str] | Mapping[str, str], *metrics: str
    ) -> list[dict[str, Any]]:
        """Cells for `Lesson.paper_table`. A mapping renames: the table's label -> the trial's."""
        rows = dict(labels) if isinstance(labels, Mapping) else {label: label for label in labels}
        rows |= {name: name for name in self.joined}
        return [
            cell(run.bank, row, metric, _measure(run, label, metric), run.outcomes[label].note)
            if label in run.outcomes
            else cell(run.bank, row, metric, obstacles[label])
            for metric in metrics or ["accuracy"]
            for row, label in rows.items()
            for run, obstacles in zip(self.runs, self.obstacles, strict=True)
            if label in run.outcomes or label in obstacles
        ]

    def gains(self, label: str, baseline: str = "zero-shot") -> dict[Bank, Interval]:
        """The paired difference on each bank where both ran, for `Lesson.evidence`."""
        both = (run for run in self.runs if {label, baseline} <= set(run.outcomes))
        return {run.bank: run.gain(label, baseline) for run in both}
