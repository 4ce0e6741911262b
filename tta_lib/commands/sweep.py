"""`tta sweep`."""

import json
from argparse import Namespace
from pathlib import Path

from tta_lib.commands.evaluate import method_choices, open_bank, print_results, running
from tta_lib.evaluate.sweeps import sweep
from tta_lib.registry import load_plugin
from tta_lib.report import charts, style
from tta_lib.report.manifest import bank_record, make_manifest, write_manifest
from tta_lib.report.tables import for_reading, write_csv
from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder

_MOST_DRAWN = 40


def _grid(method: str, texts: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for text in texts:
        option, _, listed = text.partition("=")
        values = [value.strip() for value in listed.split(",") if value.strip()]
        if not values:
            raise TTAError(f"--grid {text!r} is not of the form OPTION=A,B,C.")
        grid.setdefault(option.strip().removeprefix(f"{method}."), []).extend(values)
    return {option: list(dict.fromkeys(values)) for option, values in grid.items()}


def run(arguments: Namespace) -> None:
    method, grid = arguments.method, _grid(arguments.method, arguments.grid)
    for path in arguments.plugin:
        load_plugin(path)
    options = method_choices([method], arguments.set)[method][1]
    out = Path(arguments.out).expanduser()
    with staged_folder(
        out, "tta sweep", ["sweep.csv", "best.json", "sweep.png", "sweep.pdf"]
    ) as stage:
        bank = open_bank(arguments.bank, arguments)
        test = open_bank(arguments.test, arguments) if arguments.test else None
        records = [bank_record(b, role) for role, b in (("validation", bank), ("test", test)) if b]
        table, best, tested = sweep(bank, method, grid, test, options=options, **running(arguments))
        manifest = make_manifest(records, arguments.device, arguments.argv)
        write_manifest(manifest, stage, out, "tta sweep")
        write_csv(table, stage / "sweep.csv")
        record = {"format_version": 1, "method": method, "options": best}
        record["validation"] = json.loads(table[table["chosen"]].iloc[0].to_json())
        if tested:
            record["test"] = json.loads(tested.results().iloc[-1].to_json())
        (stage / "best.json").write_text(json.dumps(record, indent=1, default=str) + "\n")

        named = table.assign(
            method=table["options"] + table["chosen"].map({True: " (chosen)", False: ""})
        )
        drawn = named.nlargest(_MOST_DRAWN, "gain").sort_index()
        title = f"{method}: {'the best ' * (len(drawn) < len(table))}{len(drawn)} settings"
        figure = charts.intervals(drawn, "gain", title, "gain on zero-shot, points")
        about = f"{bank.name} ({bank.backbone}): {table['images'][0]:,} validation images."
        caption = f"Bars are paired 95% intervals. {about}"
        style.save(figure, caption, stage / "sweep")
    shown = for_reading(table).drop(columns=["dataset", "backbone", "images", "method"])
    print(f"Validation: {bank.subset(arguments.limit)}\n{shown.to_string(index=False, na_rep='')}")
    print("Chosen:", *(f"--set {method}.{option}={value}" for option, value in best.items()))
    if tested:
        print("\nTest, for that setting alone: ", end="")
        print_results(tested.results())
    else:
        print("Being chosen flatters its score. Report it on other images, with --test BANK.")
    print(f"Wrote sweep.csv, best.json, sweep.png, sweep.pdf and a manifest to {arguments.out}.")
