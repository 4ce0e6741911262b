"""`tta sweep`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.commands.evaluate import method_choices, open_bank, print_results, running
from tta_lib.evaluate.sweeps import sweep
from tta_lib.registry import load_plugin
from tta_lib.report import saving
from tta_lib.report.manifest import make_manifest, write_manifest
from tta_lib.report.tables import for_reading
from tta_lib.support.errors import TTAError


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
    with saving.sweep_folder(arguments.out) as stage:
        bank = open_bank(arguments.bank, arguments)
        test = open_bank(arguments.test, arguments) if arguments.test else None
        found = sweep(bank, method, grid, test, options=options, **running(arguments))
        saving.write_sweep(found, stage)
        manifest = make_manifest(saving.sweep_banks(bank, test), arguments.device, arguments.argv)
        write_manifest(manifest, stage, Path(arguments.out), "tta sweep")
    table, best, tested = found
    shown = for_reading(table).drop(columns=["dataset", "backbone", "images", "method"])
    print(f"Validation: {bank.subset(arguments.limit)}\n{shown.to_string(index=False, na_rep='')}")
    print("Chosen:", *(f"--set {method}.{option}={value}" for option, value in best.items()))
    if tested:
        print("\nTest, for that setting alone: ", end="")
        print_results(tested.results())
    else:
        print("Being chosen flatters its score. Report it on other images, with --test BANK.")
    print(f"Wrote sweep.csv, best.json, sweep.png, sweep.pdf and a manifest to {arguments.out}.")
