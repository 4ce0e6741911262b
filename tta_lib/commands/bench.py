"""`tta bench`."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from tta_lib import load_bank
from tta_lib.commands.benchmarks import (
    accuracy,
    encoding,
    gpu,
    labels,
    memory,
    methods,
    models,
    startup,
    study,
    sure,
    text,
)
from tta_lib.commands.benchmarks.timing import Row, describe_machine
from tta_lib.data import unlabelled_dataset
from tta_lib.data.photos import varied_photos
from tta_lib.data.views import ViewRecipe
from tta_lib.models.catalogue import load_backbone
from tta_lib.report.tables import for_reading, write_csv
from tta_lib.support.errors import TTAError, unknown
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours
from tta_lib.support.runtime import pick_device

PARTS = ("encoding", "text", "sure", "methods", "start-up", "memory", "labels")
_FILES = ("speed.csv", "labels.csv", "memory.csv", "accuracy.csv")


def _images(arguments: Namespace, scratch: Path) -> list[Path]:
    count = 4 if pick_device(arguments.device).type == "cpu" else 512
    if arguments.data:
        dataset = unlabelled_dataset(arguments.data).subset(count)
        copies = [scratch / f"{row}.image" for row in range(len(dataset))]
        for copy, path in zip(copies, dataset.paths, strict=True):
            with dataset.file(path).open("rb") as file:
                copy.write_bytes(file.read())
        return copies
    paths = []
    for name, photo in varied_photos().items():
        paths.append(scratch / f"{name}.jpg")
        photo.save(paths[-1], quality=90)
    return (paths * count)[:count]


def _speed_rows(arguments: Namespace, parts: list[str], scratch: Path) -> Iterator[Row]:
    device, repeats = pick_device(arguments.device), arguments.repeats
    if "encoding" in parts:
        paths = _images(arguments, scratch)
        rows = encoding.encoding_rows if device.type == "cpu" else gpu.gpu_rows
        for name in arguments.backbone:
            model = load_backbone(name, arguments.device)
            yield from rows(model, paths, arguments.views, repeats)
        # Exports of random weights are of no use afterwards.
        with patch.dict(os.environ, TTA_CACHE_DIR=str(scratch)):
            for name in [] if arguments.backbone else models.ARCHITECTURES:
                model = models.random_backbone(name, device)
                yield from rows(model, paths, arguments.views, repeats)
    if "text" in parts:
        yield text.text_row(device, repeats)
    if "sure" in parts:
        yield from sure.sure_rows(device, repeats)
        yield sure.refit_row(device, repeats)
    if "methods" in parts:
        yield from methods.method_rows(device, repeats)
        yield from study.study_rows(device, repeats, scratch)
    if "start-up" in parts:
        yield from startup.startup_rows(scratch, repeats)


def _measure(arguments: Namespace) -> dict[str, list[Row]]:
    parts = [part.strip() for each in arguments.only for part in each.split(",")]
    if arguments.compare:
        if parts:
            raise TTAError("--compare is a benchmark of its own. Leave out --only.")
        baseline, other = map(load_bank, arguments.compare)
        return {"accuracy": accuracy.accuracy_rows(baseline, other, arguments.device)}
    for part in parts:
        if part not in PARTS:
            raise unknown("part of the benchmark", part, PARTS)
    sizes = [size.strip() for size in arguments.sizes.split(",")]
    if not all(size.isdecimal() and 10 <= float(size) <= 10**7 for size in sizes):
        raise TTAError("--sizes must be whole numbers from 10 to 10,000,000.")
    ViewRecipe(arguments.views)  # refuses a bad count
    with tempfile.TemporaryDirectory() as folder:
        found = {"speed": list(_speed_rows(arguments, parts or list(PARTS[:4]), Path(folder)))}
        counts = sorted(set(map(int, sizes)))
        if "labels" in parts:
            found["labels"] = labels.label_rows(
                counts, arguments.repeats, Path(folder), arguments.device
            )
        if "memory" in parts:
            found["memory"] = memory.memory_rows(counts, Path(folder), arguments.device)
    return found


def run(arguments: Namespace) -> None:
    machine = describe_machine(pick_device(arguments.device))
    if out := arguments.out and Path(arguments.out).expanduser():
        require_ours(out, "tta bench", _FILES)
    tables = {name: pd.DataFrame(rows) for name, rows in _measure(arguments).items() if rows}
    print(machine)
    for table in tables.values():
        print(f"\n{for_reading(table).to_string(index=False)}")
    if out:
        with staged_folder(out, "tta bench", _FILES, outdated=()) as stage:
            for name, table in tables.items():
                write_csv(table.assign(machine=machine), stage / f"{name}.csv")
