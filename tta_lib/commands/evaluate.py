"""`tta evaluate`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib import load_bank
from tta_lib.bank import Bank
from tta_lib.bank.feature_files import is_feature_cache
from tta_lib.commands.arguments import assignments
from tta_lib.data import with_known
from tta_lib.data.class_names import class_list
from tta_lib.encode.tip_adapter import load_feature_cache
from tta_lib.evaluate import Study
from tta_lib.evaluate.building import check_options
from tta_lib.evaluate.comparison import compare, named_apart
from tta_lib.evaluate.store import FOLDER
from tta_lib.evaluate.streams import is_own_order
from tta_lib.models.text_side import WITH_AWT, WITH_CUPL, with_classes, with_prompts
from tta_lib.registry import METHODS, entry_of, load_plugin
from tta_lib.report import across_datasets, saving
from tta_lib.report.claims import about_methods, read_claims
from tta_lib.report.manifest import bank_record, make_manifest, write_manifest
from tta_lib.report.tables import for_reading, meaning
from tta_lib.reproduce.protocols import as_published
from tta_lib.support.errors import TTAError
from tta_lib.support.files import require_folder_path
from tta_lib.support.text_files import readable

Choices = dict[str, tuple[str, dict[str, str]]]


def method_choices(entries: list[str], settings: list[str]) -> Choices:
    """Each NAME or LABEL=NAME, with its options from --set LABEL.OPTION=VALUE."""
    choices: Choices = {}
    for entry in entries:
        label, _, name = (part.strip() for part in entry.rpartition("="))
        entry_of(name)
        if (label := label or name) in choices or (label != name and label in METHODS):
            raise TTAError(
                f"{label} would name two things. Give each variant a label of its own, as in "
                f"--methods {name},other={name} --set other.OPTION=VALUE."
            )
        choices[label] = (name, {})
    for key, value in assignments(settings, "METHOD.OPTION=VALUE").items():
        label, _, option = key.rpartition(".")
        if label not in choices or not option:
            raise TTAError(
                f"--set {key}={value} must be METHOD.OPTION=VALUE, for one of the methods "
                f"being run: {', '.join(choices)}."
            )
        choices[label][1][option] = value
    for name, options in choices.values():
        check_options(name, options)
    return choices


def open_bank(path: str, arguments: Namespace) -> Bank:
    if arguments.limit and is_own_order(arguments.stream):
        raise TTAError(f"{arguments.stream} already says which images to take. Leave out --limit.")
    text_side = {
        name: getattr(arguments, name) for name in ("classes", "backbone", "text_features")
    }
    known = getattr(arguments, "known", None)
    if is_feature_cache(Path(path).expanduser()):
        prompts = arguments.prompts or "basic"
        bank = load_feature_cache(path, prompts=prompts, device=arguments.device, **text_side)
    else:
        bank = load_bank(path)
        if known and bank._prompt_set and (names := text_side.pop("classes")):
            bank = with_classes(bank, class_list(names), bank._prompt_set, arguments.device)
        if any(text_side.values()):
            raise TTAError(
                "--classes, --backbone and --text-features are for Tip-Adapter caches. "
                f"{path} has its own: leave them out."
            )
        if arguments.prompts:
            cupl = getattr(arguments, "descriptions", None)
            bank = with_prompts(bank, arguments.prompts, arguments.device, True, descriptions=cupl)
    if known and not bank.class_names:
        raise TTAError('This bank has no classes. Name them, as in --classes "cat,dog".')
    return (with_known(bank, known) if known else bank).take(views=arguments.views)


def running(arguments: Namespace) -> dict[str, Any]:
    """`compare`'s keywords."""
    names = ("orders", "seed", "limit", "stream", "regressor", "device")
    require_folder_path(store := Path(arguments.out).expanduser() / FOLDER)
    return {name: getattr(arguments, name) for name in names} | {"progress": True, "store": store}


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
    return named_apart([open_bank(path, arguments) for path in paths], _places(paths))


def _places(paths: list[str]) -> list[str]:
    """The last part of each path, or its last two, or else its turn. More could be private."""
    for depth in (1, 2):
        ends = [Path(*Path(path).parts[-depth:]).as_posix().lstrip("/") for path in paths]
        if len(set(ends)) == len(ends):
            return list(map(readable, ends))
    return [f"place {number}" for number in range(1, 1 + len(paths))]


def _check_protocol(arguments: Namespace, names: list[str]) -> None:
    if arguments.baseline not in ("zero-shot", *names):
        raise TTAError(f"--baseline {arguments.baseline} is not being run. Add it to --methods.")
    if arguments.known and len(arguments.bank) > 1:
        raise TTAError("--known labels the images of one bank. Name only that one.")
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
    elif arguments.descriptions and arguments.prompts not in (WITH_CUPL, WITH_AWT):
        raise TTAError(f"--descriptions goes with --protocol authors, or --prompts {WITH_CUPL}.")


def _study(banks: list[Bank], strays: Bank | None, choices: Choices, arguments: Namespace) -> Study:
    how = running(arguments)
    if arguments.protocol == "authors" and choices:
        return as_published(banks, choices, arguments.descriptions, **how)
    found = compare(banks, choices, strays=strays, continual=arguments.continual, **how)
    return found if isinstance(found, Study) else Study([found])


def run(arguments: Namespace) -> None:
    entries = [entry.strip() for entry in arguments.methods.split(",") if entry.strip()]
    entries += [n for path in arguments.plugin for n in load_plugin(path) if n not in entries]
    choices = method_choices(entries, arguments.set)
    _check_protocol(arguments, list(choices))
    claims = read_claims(arguments.claims) if arguments.claims else []
    claims = about_methods(claims, list(choices), arguments.orders)
    names = assignments(arguments.name, "OLD=NEW", "--name")
    with saving.results_folder(arguments.out, bool(claims)) as stage:
        banks = _open_banks(arguments)
        saving.check_names(names, list(choices), [bank.name for bank in banks])
        strays = load_bank(arguments.strays) if arguments.strays else None
        study = _study(banks, strays, choices, arguments)
        results, means = study.results(arguments.baseline), study.means(arguments.baseline)
        saving.write_results(study, results, means, stage, names)
        if claims:
            saving.write_claims(claims, study, stage)
        records = [bank_record(bank, "test") for bank in banks]
        records += [bank_record(strays, "strays")] if strays else []
        manifest = make_manifest(records, arguments.device, arguments.argv)
        write_manifest(manifest, stage, Path(arguments.out), "tta evaluate")
        written = ", ".join(sorted(path.name for path in stage.iterdir()))
    timed = results.merge(study.times().drop(columns="images"))
    for _, table in timed.groupby(["dataset", "stream"], sort=False):
        print_results(table)
        print()
    if len(banks) > 1:
        shown = across_datasets.paper_table(results, means)[1].map(str).to_string(index=False)
        print(f"Over all {len(banks)} datasets:\n{shown}")
        if means["stream"].nunique() == 1:
            print_meanings(means)
    if arguments.known:
        print(
            "Methods saw the unlabelled images too, and were given no label. These figures are "
            "the folder's only if the labelled images were drawn at random, as by `tta predict "
            "--sample`."
        )
    print(f"Brackets are 95% intervals. Wrote {written} to {arguments.out}.")
