"""A study with a store: running it again, and making it ten times as large."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tta_lib import load_bank
from tta_lib.commands.benchmarks.timing import Row, cost, speed_up, take_turns
from tta_lib.evaluate import compare


def study_rows(device: torch.device, repeats: int, scratch: Path, images: int = 500) -> list[Row]:
    bank = load_bank("sample:clip-stream").subset(images)

    def study(settings: int, store: str | None = None) -> Any:
        """`sure` under so many settings, in three orders of two kinds of stream, and its tables."""
        methods = {str(n): ("sure", {"prior_count": 100 + n}) for n in range(settings)}
        store = store or tempfile.mkdtemp(dir=scratch)
        found = compare(bank, methods, stream="shuffled,bursts", store=store, device=str(device))
        return found, found.results(), found.means()

    def held(settings: int) -> float:
        """In megabytes, by a finished study and its tables."""
        tracemalloc.start()
        kept = study(settings, finished)  # noqa: F841
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return size / 1e6

    study(10, finished := str(scratch / "finished"))
    works = {"small": partial(study, 1), "large": partial(study, 10)}
    timings = take_turns("study", works | {"again": partial(study, 10, finished)}, repeats)
    small, large, again = timings.values()
    on = f"{bank.backbone}, {len(bank)} images of {bank.name}"
    check = "the same tables" if large.result[1].equals(again.result[1]) else "OTHER TABLES"
    scaling = cost("60 cells, against 6", on, small, large, 1)
    scaling["check"] = f"{scaling['check']}; holds {held(10):.2f} MB, against {held(1):.2f}"
    return [speed_up("60 cells again, against the first time", on, large, again, 1, check), scaling]
