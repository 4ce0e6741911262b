"""`tta evaluate`."""

from argparse import Namespace
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib.bank import Bank
from tta_lib.bank.feature_files import is_feature_cache
from tta_lib.bank.overlap import image_groups
from tta_lib.commands.arguments import assignments
from tta_lib.encode.opening import load_bank
from tta_lib.encode.tip_adapter import load_feature_cache
from tta_lib.evaluate import Comparison, compare
from tta_lib.evaluate.building import check_options
from tta_lib.evaluate.streams import is_own_order
from tta_lib.models.text_side import WITH_CUPL, with_prompts
from tta_lib.registry import entry_of, load_plugin, method_class
from tta_lib.report.tables import for_reading, meaning, write_csv
from tta_lib.reproduce.protocols import compare_as_published
from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.text_files import readable

_FILES = ("results.csv", "predictions.csv", "times.csv")
_ALONG = ("stream.csv", "stream.png", "stream.pdf")
_OF_SEVERAL = ("table.csv", "table.md", "table.tex", "gains.png", "gains.pdf")


def method_options(names: list[str], settings: list[str]) -> dict[str, dict[str, str]]:
    """Each method's options, from --set METHOD.OPTION=VALUE."""
    for name in names:
        entry_of(name)
    options: dict[str, dict[str, str]] = {name: {} for name in names}
    for key, value in assignments(settings, "METHOD.OPTION=VALUE").items():
        method, _, option = key.partition(".")
        if method not in options or not option:
            raise TTAError(
                f"--set {key}={value} must be METHOD.OPTION=VALUE, for one of the methods "
                f"being run: {', '.join(names)}."
            )
        check_options(method, {option: value})
        options[method][option] = value
    return options


def open_bank(path: str, arguments: Namespace) -> Bank:
    if arguments.limit and is_own_order(arguments.stream):
        raise TTAError(f"{arguments.stream} already says which images to take. Leave out --limit.")
    text_side = {
        name: getattr(arguments, name) for name in ("classes", "backbone", "text_features")
    }
    if is_feature_cache(Path(path).expanduser()):
        prompts = arguments.prompts or "basic"
        bank = load_feature_cache(path, prompts=prompts, device=arguments.device, **text_side)
    else:
        bank = load_bank(path)
        if any(text_side.values()):
            raise TTAError(
                "--classes, --backbone and --text-features are for Tip-Adapter caches. "
                f"{path} has its own: leave them out."
            )
        if arguments.prompts:
            cupl = getattr(arguments, "descriptions", None)
            bank = with_prompts(bank, arguments.prompts, arguments.device, True, descriptions=cupl)
    return bank.take(views=arguments.views).subset(arguments.limit, arguments.seed)


def running(arguments: Namespace) -> dict[str, Any]:
    """`compare`'s keywords."""
    names = ("orders", "seed", "stream", "regressor", "device")
    return {name: getattr(arguments, name) for name in names} | {"progress": True}


def print_results(results: pd.DataFrame) -> None:
    first = results.iloc[0]
    prompts = f", prompts {first.prompts}" if first.protocol == "same" else ""
    prompts += f", stream {first.stream}" * (first.stream != "shuffled")
    print(f"{first.dataset}: {first.images:,} images, backbone {first.backbone}{prompts}")
    table = for_reading(results).drop(columns=["dataset", "backbone", "images"])
    print(table.to_string(index=False, na_rep=""))
    print_meanings(results)
    if unknown := list(results[results["protocol"] == "unknown"]["method"]):
        print(f"We do not know the authors' protocol for {', '.join(unknown)}.")


def print_meanings(results: pd.DataFrame) -> None:
    print(*(meaning(row) for row in results.itertuples() if row.method != row.baseline), sep="\n")


def _open_banks(arguments: Namespace) -> list[Bank]:
    paths = arguments.bank
    if len({Path(path).expanduser().resolve() for path in paths}) < len(paths):
        raise TTAError("A bank is named twice. Name each one once.")
    banks = [open_bank(path, arguments) for path in paths]
    if len({bank.multi_label for bank in banks}) > 1:
        raise TTAError("Accuracy and mAP cannot share a mean. Evaluate multi-label banks apart.")
    names = Counter(["mean", "method", *(bank.name for bank in banks)] if len(banks) > 1 else [])
    return [
        replace(bank, name=f"{bank.name} in {readable(Path(path).as_posix())}")
        if names[bank.name] > 1
        else bank
        for bank, path in zip(banks, paths, strict=True)
    ]


def _check_protocol(arguments: Namespace, names: list[str]) -> None:
    if arguments.baseline not in ("zero-shot", *names):
        raise TTAError(f"--baseline {arguments.baseline} is not being run. Add it to --methods.")
    if arguments.continual and len(arguments.bank) < 2:
        raise TTAError("--continual runs banks in turn. Name two or more.")
    if arguments.protocol == "authors":
        if arguments.prompts or arguments.baseline != "zero-shot":
            raise TTAError(
                "--protocol authors gives each method its own prompts, and measures its gain on "
                "zero-shot with those. Leave out --prompts and --baseline."
            )
        if arguments.continual or arguments.strays:
            raise TTAError("No authors' protocol has --continual or --strays. Use --protocol same.")
    elif arguments.descriptions and arguments.prompts != WITH_CUPL:
        raise TTAError(f"--descriptions goes with --protocol authors, or --prompts {WITH_CUPL}.")


def _compare(banks: list[Bank], options: dict[str, Any], arguments: Namespace) -> list[Comparison]:
    choices, how = {name: (name, each) for name, each in options.items()}, running(arguments)
    if arguments.protocol == "authors" and options:
        cupl = arguments.descriptions
        return [run for bank in banks for run in compare_as_published(bank, options, cupl, **how)]
    if arguments.strays:
        how["strays"] = load_bank(arguments.strays).subset(arguments.limit, arguments.seed)
    if arguments.continual:
        return [compare(banks, choices, continual=True, **how)]
    return [compare(bank, choices, **how) for bank in banks]


def _write_gains_along(runs: list[Comparison], baseline: str, folder: Path) -> None:
    """Only a method that remembers can change along the stream."""
    adapting = (name for run in runs for name in run.names if method_class(name).streaming)
    if any(name != baseline for name in adapting) and not runs[0].bank.multi_label:
        from tta_lib.report import charts, style

        table = pd.concat(run.along_the_stream(baseline) for run in runs)
        write_csv(table, folder / "stream.csv")
        title, axis = f"Along the stream: {runs[0].stream}", f"gain on {baseline}, points"
        figure = charts.curves(table, "images_seen", "gain", title, axis)
        banks = {run.bank.name: run.bank for run in runs}.values()
        about = "A point is the gain on the images since the last, with a paired 95% interval."
        style.save(figure, f"{about} {style.provenance(banks)}", folder / "stream")


def run(arguments: Namespace) -> None:
    names = [name.strip() for name in arguments.methods.split(",") if name.strip()]
    names += [name for path in arguments.plugin for name in load_plugin(path)]
    options = method_options(names, arguments.set)
    _check_protocol(arguments, names)
    out, are_several = Path(arguments.out).expanduser(), len(arguments.bank) > 1
    expected = _FILES + _ALONG + _OF_SEVERAL * are_several
    with staged_folder(out, "tta evaluate", expected) as stage:
        banks = _open_banks(arguments)
        whole = _compare(banks, options, arguments)
        runs, tables = [part for each in whole for part in each.by_bank()], []
        times = pd.concat(each.times() for each in runs)
        for bank, group in zip(banks, image_groups(banks), strict=True):
            own = (each.results(arguments.baseline) for each in runs if each.bank.name == bank.name)
            table = pd.concat(own).sort_values("method", key=lambda each: each.map(names.index))
            tables.append(table.assign(image_group=group) if are_several else table)
        results = pd.concat(tables, ignore_index=True)
        write_csv(results, stage / "results.csv")
        write_csv(times, stage / "times.csv")
        parts = (
            part.assign(dataset=each.bank.name) if are_several else part
            for each in runs
            for part in each.prediction_parts()
        )
        write_csv(parts, stage / "predictions.csv")
        _write_gains_along(whole, arguments.baseline, stage)
        if are_several:
            from tta_lib.report import across_datasets

            shown = across_datasets.write_all(results, stage)
        written = ", ".join(sorted(path.name for path in stage.iterdir()))
    for table in tables:
        print_results(table.merge(times.drop(columns="images")))
        print()
    if are_several:
        print(f"Over all {len(banks)} datasets:\n{shown.map(str).to_string(index=False)}")
        print_meanings(across_datasets.means(results))
    print(f"Brackets are 95% intervals. Wrote {written} to {arguments.out}.")
