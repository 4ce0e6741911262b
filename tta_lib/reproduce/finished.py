"""Work that has finished is kept in the cache, so that a stopped run computes nothing twice.

An entry is named after all that decides it, so other code or settings never find it.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.bank.shards import read_arrays, write_arrays
from tta_lib.evaluate.building import SELECTORS
from tta_lib.evaluate.runner import Outcome, outcomes_on
from tta_lib.methods.base import Method
from tta_lib.methods.rta import RegressedLoss
from tta_lib.models.text_tower import weights_digest
from tta_lib.registry import plugin_hashes
from tta_lib.report.manifest import bank_record, code_hash, library_versions
from tta_lib.support.files import digest, stamps, write_atomically
from tta_lib.support.folders import cache_folder

CACHE_VERSION = 1
_ARRAYS = ("predicted", "confidence", "scores", "seconds")


def stamps_below(values: Any) -> list[Any]:
    """Of the files in or below any of `values` that is a path."""
    texts = (value for value in values if value and isinstance(value, str))
    paths = [Path(text).expanduser() for text in texts]
    return stamps(p for path in paths for p in [path, *sorted(path.rglob("*"))] if p.is_file())


def _method_key(method: Method, bank: Bank) -> list[Any]:
    kind, options = type(getattr(method, "method", method)), dict(method.built_with)
    is_ours = kind.__module__.startswith("tta_lib.") and options.get("selector", "rta") in SELECTORS
    # The bank's hashes already vouch for its images.
    files = stamps_below(value for name, value in options.items() if name != "images")
    key = [kind.__name__, options, files, is_ours or plugin_hashes(), method.note]
    if isinstance(selector := getattr(method, "selector", None), RegressedLoss):
        # Regressors of any library are told apart by what they predict.
        views: Tensor = bank.subset(32).features.flatten(0, 1)
        key.append(selector(views, views, None).tolist())
    return key


def outcomes_once(
    bank: Bank,
    methods: Mapping[str, Method],
    orders: Sequence[Sequence[int]],
    in_blocks: bool,
    tick: Callable[[int], object],
) -> dict[str, Outcome]:
    """`outcomes_on`, for those of the methods that have not run on these images before."""
    recipe = bank._manifest and repr(bank._manifest.recipe)
    task = [bank_record(bank, ""), recipe, weights_digest([bank.text_features]), bank.logit_scale]
    shared = digest(_software(), task, [list(order) for order in orders], in_blocks)
    tags = {name: digest(shared, _method_key(method, bank)) for name, method in methods.items()}
    paths = {n: cache_folder("finished") / f"{tag[:32]}.safetensors" for n, tag in tags.items()}
    found = {}
    for name, tag in tags.items():
        if arrays := read_arrays(paths[name], tag):
            others = json.loads(arrays["others"].tobytes())
            found[name] = Outcome(**{each: arrays.get(each) for each in _ARRAYS} | others)
    wanted = {name: method for name, method in methods.items() if name not in found}
    for name, outcome in (
        outcomes_on(bank, wanted, orders, in_blocks, tick) if wanted else {}
    ).items():
        fields = outcome._asdict()
        arrays = {each: array for each in _ARRAYS if (array := fields.pop(each)) is not None}
        arrays["others"] = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        write_arrays(paths[name], arrays, tags[name])
        found[name] = outcome
    return found


@cache
def _software() -> str:
    return digest(CACHE_VERSION, code_hash(), library_versions())


class FinishedNotebook:
    """The files of a notebook's last run into one folder, and the `inputs` that they are from."""

    def __init__(self, notebook: Path, out: Path, inputs: object) -> None:
        self._path = (
            cache_folder("finished") / f"{digest(notebook.name, str(out.absolute()))[:32]}.zip"
        )
        self._key = digest(
            _software(), plugin_hashes(), notebook.read_text("utf-8"), inputs
        ).encode()

    def restore(self, folder: Path) -> bool:
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(self._path) as archive:
            if archive.comment == self._key and archive.testzip() is None:
                archive.extractall(folder)
                return True
        return False

    def keep(self, folder: Path) -> None:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            archive.comment = self._key
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
        write_atomically(self._path, content.getvalue())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
