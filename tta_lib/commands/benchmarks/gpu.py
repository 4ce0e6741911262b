"""From files to a finished bank on a GPU, between the usual TTA loop and the model alone."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from tta_lib.commands.benchmarks.encoding import PublishedViews
from tta_lib.commands.benchmarks.timing import Row, speed_up, take_turns
from tta_lib.data import Dataset, ViewRecipe
from tta_lib.encode.pipeline import cores
from tta_lib.encode.writer import encode_dataset
from tta_lib.engines.on_device import DeviceEngine
from tta_lib.models.backbone import Backbone


@torch.inference_mode()
def _usual_loop(model: Backbone, paths: Sequence[Path], views: int) -> None:
    """What published code does on a GPU: loader workers, one image a batch, and autocast."""
    is_cuda = model.device.type == "cuda"
    images = PublishedViews(model, paths, views)
    for batch in DataLoader(images, None, num_workers=cores() * is_cuda, pin_memory=is_cuda):
        with torch.autocast(model.device.type, torch.float16):
            model.image_tower.model(batch.to(model.device, non_blocking=is_cuda)).cpu()


@torch.inference_mode()
def _model_alone(engine: DeviceEngine, count: int) -> None:
    """On pixels that are already on the device."""
    size = engine.backbone.image_size
    pixels = torch.randint(256, (engine.batch, size, size, 3), device=engine.device).byte()
    starts = range(0, count, engine.batch)
    torch.cat([engine.tower(pixels[: count - start]) for start in starts]).cpu()


def _to_a_bank(model: Backbone, dataset: Dataset, views: int, engine: str) -> torch.Tensor:
    with tempfile.TemporaryDirectory() as out:
        bank = encode_dataset(dataset, out, backbone=model, recipe=ViewRecipe(views), engine=engine)
        return bank.feature_rows.one(0)


def gpu_rows(model: Backbone, paths: Sequence[Path], views: int, repeats: int) -> list[Row]:
    """Each contender first runs once untimed, which leaves out compiling and the text side."""
    dim = model.encode_prompts(["a photo"]).shape[1]
    model = replace(model, text_tower=lambda prompts: torch.eye(len(prompts), dim))
    root, files = (
        Path(paths[0].anchor),
        [path.relative_to(path.anchor).as_posix() for path in paths],
    )
    dataset = Dataset("benchmark", "listed", root, files, [0] * len(files), ["one", "other"])
    names = ["float16", *["compiled"] * (model.device.type == "cuda")]
    contenders: dict[str, Callable] = {
        "usual": partial(_usual_loop, model, paths, views),
        "alone": partial(_model_alone, DeviceEngine(model), len(paths) * views),
    } | {name: partial(_to_a_bank, model, dataset, views, name) for name in names}
    take_turns("warming up", contenders, 1)
    timings = take_turns(model.name, contenders, repeats)
    exact, rows = _to_a_bank(model, dataset.take([0]), views, "torch"), []
    for name in names:
        share = speed_up("", "", timings["alone"], timings[name], 1, "")["ratio"]
        least = torch.linalg.vecdot(timings[name].result, exact).min()
        check = f"{share:.0%} of the model alone; cosine to torch >= {least:.5f}"
        work = f"{name} engine, files to a bank, {views} views"
        rows.append(speed_up(work, model.name, timings["usual"], timings[name], len(paths), check))
    return rows
