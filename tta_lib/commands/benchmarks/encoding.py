"""From file to embedding: each engine against what the published TTA code does."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize
from torch.utils.data import Dataset
from torchvision import transforms

from tta_lib import load_bank
from tta_lib.commands.benchmarks.timing import Row, Timing, speed_up, take_turns
from tta_lib.data.images import content_hash, open_image
from tta_lib.data.views import ViewRecipe, centre_view
from tta_lib.encode.pipeline import embed_images
from tta_lib.engines.choice import make_engine
from tta_lib.engines.eager import Engine, cpu_has_bfloat16
from tta_lib.evaluate import method_for
from tta_lib.evaluate.runner import answer
from tta_lib.methods.base import Sample
from tta_lib.models.backbone import Backbone


class PublishedViews(Dataset):
    """Each image's views (views, 3, size, size), through torchvision's transforms."""

    def __init__(self, model: Backbone, paths: Sequence[Path], views: int) -> None:
        tower, self.size, self.first_view = model.image_tower, model.image_size, model.first_view
        self.paths, self.views = paths, views
        self.crop = transforms.Compose(
            [transforms.RandomResizedCrop(self.size), transforms.RandomHorizontalFlip()]
        )
        statistics = (tower.mean.ravel().tolist(), tower.std.ravel().tolist())
        self.finish = transforms.Compose([transforms.ToTensor(), transforms.Normalize(*statistics)])

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Tensor:
        image = open_image(self.paths[index])
        if self.first_view is centre_view:
            resize = transforms.Resize(self.size, transforms.InterpolationMode.BICUBIC)
            centre = transforms.CenterCrop(self.size)(resize(image))
        else:
            centre = self.first_view(image, self.size)[0]
        views = [centre, *(self.crop(image) for _ in range(self.views - 1))]
        return torch.stack([self.finish(view) for view in views])


@torch.no_grad()
def published(model: Backbone, paths: Sequence[Path], views: int) -> Tensor:
    """One eager float32 batch for each image."""
    images, tower = PublishedViews(model, paths, views), model.image_tower.model
    return torch.stack([normalize(tower(images[i])) for i in range(len(paths))])


def ours(model: Backbone, engine: Engine, paths: Sequence[Path], views: int) -> np.ndarray:
    """The steps of `tta encode`, without the bank."""

    def load(path: Path) -> tuple[Image.Image, str]:
        return open_image(path), content_hash(path)

    found = embed_images(model, engine, ViewRecipe(views), [paths], load)
    return np.stack([features for features, _ in found])


def encoding_rows(model: Backbone, paths: Sequence[Path], views: int, repeats: int) -> list[Row]:
    """On a CPU."""
    names = ["torch", "onnx", *["int8"] * model.is_resnet, *["bfloat16"] * cpu_has_bfloat16()]
    if model.weight_count > 15e6:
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
    bank = load_bank("sample:clip-flickr").subset(32)
    method = method_for(bank, "rta", device=str(model.device))
    images = [features[torch.arange(views) % bank.views] for features in bank.features]
    steps = {"rta": lambda: list(answer({"rta": method}, map(Sample, images)))}
    seconds = take_turns("rta", steps, len(encoding.seconds))["rta"].seconds / len(images)
    check = f"{np.median(seconds) / np.median(encoding.seconds):.2%} of encoding with {engine}"
    return speed_up("RTA's selection", model.name, encoding, Timing(seconds, None), 1, check)
