"""From file to embedding: each engine against what the published TTA code does."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torchvision import transforms

from tta_lib.bench.timing import Row, Timing, speed_up, take_turns
from tta_lib.data.images import content_hash, open_image
from tta_lib.data.views import ViewRecipe, centre_view
from tta_lib.encode import Backbone, load_bank
from tta_lib.encode.pipeline import embed_views, map_ahead
from tta_lib.engines.choice import make_engine
from tta_lib.engines.eager import Engine, batch_size, cpu_has_bfloat16
from tta_lib.evaluate import method_for
from tta_lib.evaluate.runner import take_step

__all__: list[str] = []


@torch.no_grad()
def published(model: Backbone, paths: Sequence[Path], views: int) -> Tensor:
    """torchvision's transforms, then one eager float32 batch for each image."""
    tower, size = model.image_tower, model.image_size
    bicubic = transforms.InterpolationMode.BICUBIC
    centre = transforms.Compose([transforms.Resize(size, bicubic), transforms.CenterCrop(size)])
    if model.first_view is not centre_view:
        centre = transforms.Lambda(lambda image: model.first_view(image, size)[0])
    crop = transforms.Compose(
        [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip()]
    )
    statistics = (tower.mean.ravel().tolist(), tower.std.ravel().tolist())
    finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(*statistics)])
    features = []
    for image in map(open_image, paths):
        batch = [finish(centre(image)), *(finish(crop(image)) for _ in range(views - 1))]
        features.append(normalize(tower.model(torch.stack(batch).to(model.device))).cpu())
    return torch.stack(features)


def ours(model: Backbone, engine: Engine, paths: Sequence[Path], views: int) -> np.ndarray:
    """The steps of `tta encode`, without the bank."""

    def cut_views(path: Path) -> np.ndarray:
        recipe = ViewRecipe(views)
        return model.cut_views(open_image(path), content_hash(path), recipe)[0]

    return np.stack(list(embed_views(engine, map_ahead(cut_views, paths), batch_size(model))))


def encoding_rows(model: Backbone, paths: Sequence[Path], views: int, repeats: int) -> list[Row]:
    names = ["torch", "onnx", "int8"] if model.device.type == "cpu" else ["torch", "half"]
    if model.device.type == "cpu" and cpu_has_bfloat16():
        names.append("bfloat16")
    if model.device.type == "cpu" and model.weight_count > 15e6:
        paths = paths[:1]  # one image already takes seconds, and cropping is lost in them
    contenders = {n: partial(ours, model, make_engine(n, model), paths, views) for n in names}
    baseline = partial(published, model, paths, views)
    timings = take_turns(model.name, {"published": baseline, **contenders}, repeats)
    rows = []
    for name in names:
        # Only the centre views are the same crops as the baseline's.
        against, wanted = ("the baseline", "published") if name == "torch" else ("torch", "torch")
        cosines = (timings[name].result * np.asarray(timings[wanted].result)).sum(axis=2)
        least = cosines[:, 0].min() if name == "torch" else cosines.min()
        work, check = f"{name} engine, {views} views", f"cosine to {against} >= {least:.5f}"
        timing = timings["published"], timings[name]
        rows.append(speed_up(work, model.name, *timing, len(paths), check))
    fastest = min(names, key=lambda name: np.median(timings[name].seconds))
    encoding = Timing(timings[fastest].seconds / len(paths), None)
    return [*rows, _selection_row(model, fastest, encoding, views)]


def _selection_row(model: Backbone, engine: str, encoding: Timing, views: int) -> Row:
    """RTA's whole step on a bundled bank (512 dimensions, 1000 classes), against encoding."""
    bank = load_bank("sample:flickr").subset(32)
    method = method_for(bank, "rta", device=str(model.device))
    images = [features[torch.arange(views) % bank.views] for features in bank.features]
    steps = {"rta": lambda: [int(take_step(method, image, None).argmax()) for image in images]}
    seconds = take_turns("rta", steps, len(encoding.seconds))["rta"].seconds / len(images)
    check = f"{np.median(seconds) / np.median(encoding.seconds):.2%} of encoding with {engine}"
    return speed_up("RTA's selection", model.name, encoding, Timing(seconds, None), 1, check)
