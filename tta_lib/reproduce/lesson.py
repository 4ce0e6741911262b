"""What the two reproductions work with: variants on a profile's banks, as tables and claims."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
from IPython.display import HTML, display

from tta_lib.bank import Bank
from tta_lib.course.saver import Saver
from tta_lib.course.showing import recorded, say, show_table
from tta_lib.evaluate import Comparison, Interval
from tta_lib.evaluate.results import SPREAD, ZERO_SHOT
from tta_lib.report import claims, paper_tables, table_layout, tables
from tta_lib.report.paper_tables import Entry
from tta_lib.reproduce.experiments import Experiments, Trial, Variants
from tta_lib.reproduce.settings import resolve_settings

Given = Variants | Callable[[Bank], Variants]  # or they depend on the bank


class Reproduction(Saver, Experiments):
    """`parameters` are those of docs/notebooks.md. One that is None takes the profile's value."""

    def __init__(self, **parameters: Any) -> None:
        Experiments.__init__(self, resolve_settings(parameters))
        Saver.__init__(self, self.settings.out)

    def _warn(self, message: str) -> None:
        say(f"**Warning.** {message}")

    def trials(
        self, banks: Iterable[Bank], variants: Given, join: bool = False, **changes: Any
    ) -> list[Trial]:
        """One for each bank. With `join`, a plug-in's methods are among the variants."""
        found, added = [], {name: name for name in self.plugged_in if join}
        for bank in banks:
            own = variants(bank) if callable(variants) else variants
            trial = self.trial(bank, {**own, **added}, **changes)
            if trial.banks or self.is_here(bank):  # an earlier run may not have had this table
                self.record_use(bank, "test" if self.is_here(bank) else "an earlier run's")
                found.append(trial)
        return found

    def runs(self, banks: Iterable[Bank], variants: Given, **how: Any) -> list[Comparison]:
        """As `tta_lib.compare` gives them, with those of the variants that can run on each bank."""
        return [trial.run for trial in self.trials(banks, variants, **how) if trial.run.names]

    def results(
        self, banks: Iterable[Bank], variants: Given, baseline: str = ZERO_SHOT, **how: Any
    ) -> pd.DataFrame:
        runs = (run for run in self.runs(banks, variants, **how) if baseline in run.outcomes)
        return pd.concat(
            [run.results(baseline) for run in runs] or [pd.DataFrame()], ignore_index=True
        )

    def paper_table(
        self,
        name: str,
        title: str,
        banks: Iterable[Bank],
        variants: Given,
        metrics: Sequence[str] = ("accuracy",),
        shown: bool = True,
        **changes: Any,
    ) -> None:
        """Fill in one of the papers' tables, such as "rta_table03", and judge its claims."""
        trials = self.trials(banks, variants, join=True, **changes)
        labels = dict.fromkeys(
            label for each in trials for label in [*each.run.names, *each.reasons]
        )
        if not callable(variants):
            labels = dict.fromkeys([*variants, *labels])
        entries = [self._entry(t, label, m) for m in metrics for label in labels for t in trials]

        def evidence(claim: claims.Claim) -> list[claims.Evidence]:
            pair = claim.method, claim.baseline
            found = (claims.evidence_in(trial.run, *pair, claim.metric) for trial in trials)
            return list(filter(None, found))

        self._publish(name, title, entries, evidence, shown)

    def _entry(self, trial: Trial, label: str, metric: str) -> Entry:
        run, bank = trial.run, trial.banks.get(label)
        if bank is None:
            reason = trial.reasons.get(label, "this bank's views or data leave this row out")
            return Entry(run.bank, label, metric, reason)
        if metric == SPREAD and label not in trial.varying:
            return Entry(run.bank, label, metric, "its answers do not depend on the order")
        details: dict[str, Any] = {"prompts": bank.prompts}
        if not self.computes:
            return Entry(run.bank, label, metric, Interval(0, 0, 0), details)
        details |= {"note": run.note(label), "orders": len(run.correct(label))}
        details |= {"bank": run.bank.content, "code": run.outcomes[label].code}
        return Entry(run.bank, label, metric, run.measure(label, metric), details)

    def feature_table(
        self,
        name: str,
        title: str,
        banks: Iterable[Bank],
        measure: Callable[[Bank], Mapping[tuple[str, str], Interval]],
    ) -> None:
        """A table of features, not of answers. `measure` gives a bank's, by row and metric."""
        entries = [
            Entry(bank, *place, value, {"bank": bank.content})
            for bank in banks
            for place, value in measure(bank).items()
        ]

        def evidence(claim: claims.Claim) -> list[claims.Evidence]:
            own: Any = (e for e in entries if (e.method, e.metric) == (claim.method, claim.metric))
            return [claims.Evidence(e.bank, e.result, prompts=e.bank.prompts) for e in own]

        self._publish(name, title, entries, evidence)

    def _publish(
        self,
        name: str,
        title: str,
        entries: Sequence[Entry],
        evidence_for: Callable[[claims.Claim], list[claims.Evidence]],
        shown: bool = True,
    ) -> None:
        verdicts, parts = [], []
        for claim in (claim for claim in claims.our_claims() if name in claim.tables):
            for reading, read in claims.readings_of(claim):
                found, mark = evidence_for(read), {"reading": reading}
                verdicts += [row | mark for row in claims.judge_table(read, found, name)]
                parts += [claims.judge(read, [each], name) | mark for each in found]
        table, title = (
            paper_tables.paper_table(name, entries),
            f"{tables.paper_title(name)}: {title}",
        )
        layout = table_layout.layout(name, table, pd.DataFrame(verdicts))
        if self.settings.profile == "sample" and not entries:
            self.show_recorded(name, title)
        elif shown:
            display(HTML(table_layout.as_html(title, *layout)))
        files = {
            f"tables/{name}.csv": tables.to_csv(table),
            f"tables/{name}.md": table_layout.as_markdown(name, title, *layout),
            f"tables/{name}.tex": table_layout.as_latex(title, *layout),
        }
        if parts:
            evidence = json.dumps({"verdicts": verdicts, "datasets": parts}, indent=1)
            files[f"evidence/{name}.json"] = evidence.replace(": NaN", ": null") + "\n"
        self.save(files)

    def show_recorded(self, name: str, title: str = "Recorded", **only: object) -> None:
        """Show a table of the recorded laptop run, or its rows that have the values in `only`."""
        table = recorded(name)
        for column, value in only.items():
            table = table[table[column] == value]
        say("**Recorded, not computed now.** These rows come from the `laptop` run.")
        if "paper_value" in table:
            sections, notes = table_layout.layout(name, table.astype({"images": "Int64"}))
            display(HTML(table_layout.as_html(title, sections, notes)))
        else:
            show_table(table)
