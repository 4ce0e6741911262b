"""Timing contenders against a baseline."""

import platform
import time
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tta_lib.support.runtime import progress_bar

Row = dict[str, object]


class Timing(NamedTuple):
    seconds: np.ndarray  # of each repeat
    result: Any


def take_turns(
    title: str, contenders: Mapping[str, Callable[[], Any]], repeats: int
) -> dict[str, Timing]:
    """Run each in turn, so that a slow spell hits them all."""
    results, seconds = {}, np.zeros((repeats, len(contenders)))
    with progress_bar(title, seconds.size, True, unit="run", leave=False) as bar:
        for repeat in range(repeats):
            for index, (name, work) in enumerate(contenders.items()):
                start = time.perf_counter()
                results[name] = work()  # each ends on the CPU, so a GPU has finished too
                seconds[repeat, index] = time.perf_counter() - start
                bar.update()
    return {name: Timing(seconds[:, i], results[name]) for i, name in enumerate(contenders)}


def speed_up(work: str, on: str, baseline: Timing, ours: Timing, count: int, check: str) -> Row:
    """The ratio of medians, and its range over single rounds. Times are for one of `count`."""
    ratios = baseline.seconds / ours.seconds
    return {
        "work": work,
        "on": on,
        "baseline_ms": 1000 * np.median(baseline.seconds) / count,
        "ms": 1000 * np.median(ours.seconds) / count,
        "ratio": np.median(baseline.seconds) / np.median(ours.seconds),
        "lowest": ratios.min(),
        "highest": ratios.max(),
        "check": check,
    }


def cost(work: str, on: str, unit: Timing, ours: Timing, count: int) -> Row:
    """`speed_up` for work that cannot beat its baseline. The check gives it the other way up."""
    row, costs = speed_up(work, on, unit, ours, count, ""), ours.seconds / unit.seconds
    median = np.median(ours.seconds) / np.median(unit.seconds)
    return row | {"check": f"costs {median:.2f} [{costs.min():.2f}, {costs.max():.2f}] of it"}


def describe_machine(device: torch.device) -> str:
    processor, info = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if info.exists():
        lines = info.read_text().splitlines()
        names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
        processor = next(names, processor)
        processor += " with VNNI" if any("_vnni" in line for line in lines) else ""
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return (
        f"{processor}, {torch.get_num_threads()} threads, device {where}, "
        f"torch {version('torch')}, onnxruntime {version('onnxruntime')}"
    )
