"""What a few baselines need of a bank's images beyond their embeddings, found by content hash."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tta_lib.bank import Bank
from tta_lib.bank.loading import load_bank
from tta_lib.data.images import ImageFile, content_hash, find_images, open_image
from tta_lib.data.layouts import unlabelled_dataset
from tta_lib.data.packs import SUFFIX
from tta_lib.encode.pipeline import embed_pixels
from tta_lib.engines.adaptable import AdaptableTower
from tta_lib.engines.eager import TorchEngine
from tta_lib.evaluate import compare
from tta_lib.models.backbone import Backbone
from tta_lib.models.text_side import model_of
from tta_lib.support.errors import TTAError, some


class BankImages:
    def __init__(self, bank: Bank, device: str) -> None:
        assert bank._manifest and bank.hashes
        self._bank, self._manifest, self._device = bank, bank._manifest, device
        self._paths = dict(zip(bank.hashes, bank.paths, strict=True))

    @cached_property
    def _model(self) -> Backbone:
        return model_of(self._bank, self._device)

    def adaptable_tower(self, blocks: int) -> AdaptableTower:
        return AdaptableTower(self._model, blocks)

    def pixels(self, folder: str) -> Callable[[str], Tensor]:
        """From the dataset's folder: an image's hash -> its views (views, size, size, 3)."""
        root, recipe = (
            Path(folder).expanduser(),
            replace(self._manifest.recipe, views=self._bank.views),
        )
        # A packed image's path starts with that of its file, which may lie among other datasets.
        packs = cache(lambda name: unlabelled_dataset(root / name).file)

        def file(path: str) -> ImageFile:
            found = re.fullmatch(rf"(.*?([^/]*{SUFFIX}))/(.*)", path)
            is_packed = found and (root / found[1]).is_file()
            return packs(found[1])(f"{found[2]}/{found[3]}") if found and is_packed else root / path

        def is_there(image: str) -> bool:
            with suppress(TTAError, LookupError, ValueError, StopIteration):
                return content_hash(file(self._paths[image])) == image
            return False

        if gone := [path for image, path in self._paths.items() if not is_there(image)]:
            raise TTAError(
                f"ttl reads the bank's images again, and in {root} these are gone or have changed: "
                f"{some(gone)}. Give the folder that holds those paths, or restore them."
            )

        def cut(image: str) -> Tensor:
            picture = open_image(file(self._paths[image]), self._manifest.exif_rotation)
            return torch.from_numpy(self._model.cut_views(picture, image, recipe)[0])

        return cut

    def variations(self, folder: str) -> Callable[[str], Tensor]:
        """An image's hash -> the embeddings of the files in `folder`/its path/."""
        root, recipe = (
            Path(folder).expanduser(),
            replace(self._manifest.recipe, views=1, shift=None),
        )
        files = {
            image: list(find_images(root / path)) if (root / path).is_dir() else []
            for image, path in self._paths.items()
        }
        if lacking := [self._paths[image] for image, found in files.items() if not found]:
            raise TTAError(
                f"{root} has no generated images for {some(lacking)}. Each needs a folder of that "
                "name, as `tta generate` writes."
            )

        def embed(image: str) -> Tensor:
            views = [self._model.cut_views(open_image(f), image, recipe)[0] for f in files[image]]
            engine = TorchEngine(self._model)
            return torch.from_numpy(embed_pixels(engine, np.concatenate(views), engine.batch))

        return embed

    def second_opinion(self, path: str) -> tuple[Callable[[str], Tensor], str]:
        """An image's hash -> another bank's cosines (views, classes); and how good it is alone."""
        ours, other = self._bank, load_bank(path)
        rows = {image: row for row, image in enumerate(other.hashes or [])}
        recipes = [b._manifest and replace(b._manifest.recipe, views=1) for b in (ours, other)]
        faults = {
            "lacks some of the images": not set(self._paths) <= set(rows),
            "has other classes": other.class_names != ours.class_names,
            "has fewer views": other.views < ours.views,
            "has other crops": recipes[0] != recipes[1],
        }
        if found := [fault for fault, applies in faults.items() if applies]:
            raise TTAError(
                f"The reward bank {path} {' and '.join(found)}. Repeat the `tta encode` command of "
                f"{ours.name} with another --backbone."
            )
        same = other.take([rows[image] for image in ours.hashes or []], views=1)
        alone = compare(same, ["zero-shot"], device=self._device).results().iloc[0]
        score, name = (alone["map"], "mAP") if same.multi_label else (alone.accuracy, "accuracy")
        control = (
            f"rewarded by {other.backbone}, whose own zero-shot {name} is "
            f"{score:.1f} [{alone.ci_low:.1f}, {alone.ci_high:.1f}]"
        )
        return lambda image: other.feature_rows.one(rows[image]) @ other.text_features.T, control
