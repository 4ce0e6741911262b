"""A bank: the embeddings of every view of every image, and what is needed to classify them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from tta_lib.bank.manifest import Manifest, ModelFacts
from tta_lib.bank.recipe import Prompts, seeded_subset
from tta_lib.bank.rows import Rows
from tta_lib.support.errors import TTAError
from tta_lib.support.files import digest

NATURAL_SHIFTS = ("ImageNet", "ImageNet-A", "ImageNet-V2", "ImageNet-R", "ImageNet-Sketch")
STRAY, NO_LABEL = -1, -2  # of no listed class; and of a class that nobody has named


class ModelSide(Protocol):
    """The way back to the model and the images behind a bank, for the methods that need them."""

    def prompt_encoder(self, bank: "Bank", device: str) -> Any: ...
    def images(self, bank: "Bank", device: str) -> Any: ...


@dataclass(frozen=True, eq=False, repr=False)
class Bank:
    """Get one from `load_bank`. Banks read from a feature file lack the optional fields."""

    name: str
    backbone: str
    feature_rows: Rows
    labels: Tensor  # (images,); with several labels for an image, a mask (images, classes)
    text_features: Tensor  # (classes, dim), unit length
    class_names: list[str]
    logit_scale: float
    prompts: str
    paths: list[str]
    hashes: list[str] | None = None
    box_rows: Rows | None = None
    base_text_features: Tensor | None = None  # (1000, dim), for RTA
    benchmark: str | None = None  # which of the papers' datasets this is, if any
    ignored: Tensor | None = None  # a mask (images, classes) of what mAP leaves out
    model_side: ModelSide | None = None
    rows: list[int] | None = None  # after `take`: each image's row in the bank that it came from
    has_features: bool = True  # without them it is an outline, which can only look answers up
    _manifest: Manifest | None = None
    _prompt_set: Prompts | None = None
    _model: ModelFacts = ModelFacts()  # noqa: RUF009

    def __len__(self) -> int:
        return self.feature_rows.shape[0]

    def __repr__(self) -> str:
        return (
            f"Bank({self.name}: {len(self)} images, {self.views} views, "
            f"{len(self.class_names)} classes, backbone {self.backbone}, prompts {self.prompts})"
        )

    @property
    def views(self) -> int:
        return self.feature_rows.shape[1]

    @property
    def features(self) -> Tensor:
        """(images, views, dim), unit length; view 0 is the centre crop. Read once, on first use."""
        return self.feature_rows.whole()

    @property
    def boxes(self) -> Tensor | None:
        """(images, views, 4), as `make_views` gives them."""
        return self.box_rows.whole() if self.box_rows else None

    def centres(self) -> Tensor:
        """`features[:, 0]`, without holding the other views."""
        return self.take(views=1).features[:, 0]

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    @property
    def strays(self) -> np.ndarray:
        """A mask of the images of no listed class, whose label is -1."""
        return np.zeros(len(self), bool) if self.multi_label else self.labels.numpy() == STRAY

    @property
    def scored(self) -> np.ndarray:
        """A mask of the images whose answer can be right or wrong."""
        return np.ones(len(self), bool) if self.multi_label else self.labels.numpy() >= 0

    @property
    def is_labelled(self) -> bool:
        images = self._manifest.images if self._manifest else ()
        return bool(self.scored.any()) or not images or any(image.label != -1 for image in images)

    @property
    def synthetic(self) -> bool:
        return bool(self._manifest and self._manifest.recipe.shift)

    @property
    def from_resnet(self) -> bool:
        return self._model.is_resnet

    @property
    def from_vision_language_model(self) -> bool:
        return self._model.is_vision_language

    @property
    def family(self) -> str:
        """Which of the papers' groups of datasets this is in, or stands in for."""
        if self.multi_label:
            return "multi-label"
        if origin := self.benchmark or (self._manifest and self._manifest.benchmark):
            return "natural shift" if origin in NATURAL_SHIFTS else "cross-domain"
        return "natural shift" if len(self.class_names) == 1000 else "cross-domain"

    @property
    def skipped(self) -> int:
        """How many of the dataset's images were left out as unreadable."""
        return len(self._manifest.skipped) if self._manifest else 0

    @property
    def paths_with_skipped(self) -> list[str]:
        return [*self.paths, *(self._manifest.skipped if self._manifest else [])]

    @property
    def caveat(self) -> str:
        """What a reader of any result on this bank should know."""
        is_unmarked = self._manifest and self._manifest.ignored is None
        if self.multi_label and is_unmarked and len(self.class_names) in (20, 80):  # VOC and COCO
            return (
                "This bank does not mark difficult objects or crowds, so they count as absent. "
                "Repeat its `tta encode` command to add the marks."
            )
        return ""

    @property
    def fingerprint(self) -> str | None:
        """Identifies the weights that made the features."""
        return self._manifest.backbone.fingerprint if self._manifest else None

    @property
    def engine(self) -> str | None:
        return self._manifest.engine if self._manifest else None

    @property
    def content(self) -> str:
        """Identifies the features and their labels, whatever the bank is called."""
        return digest(self.feature_rows.ids(), self.labels.tolist(), self.class_names)[:12]

    def identity(self) -> dict[str, Any]:
        """The columns that every row of results carries."""
        return {"dataset": self.name, "backbone": self.backbone, "images": len(self)}

    def take(self, rows: Sequence[int] | None = None, views: int | None = None) -> "Bank":
        """These images and their first `views` views. Nothing is read or copied."""
        rows = list(range(len(self))) if rows is None else [int(row) for row in rows]
        views = self.views if views is None else views
        if not 1 <= views <= self.views:
            raise TTAError(
                f"{self.name} has {self.views} views of each image, and {views} were asked for. "
                f"Ask for 1 to {self.views}, or encode it with more."
            )
        return replace(
            self,
            feature_rows=self.feature_rows.narrowed(rows, views),
            box_rows=self.box_rows.narrowed(rows, views) if self.box_rows else None,
            labels=self.labels[rows],
            ignored=None if self.ignored is None else self.ignored[rows],
            rows=[self.rows[row] for row in rows] if self.rows else rows,
            paths=[self.paths[row] for row in rows],
            hashes=None if self.hashes is None else [self.hashes[row] for row in rows],
        )

    def subset(self, limit: int | None, seed: int = 0, most_views: int | None = None) -> "Bank":
        """A seeded random subset of at most `limit` images, and at most `most_views` of each."""
        return self.take(
            seeded_subset(len(self), limit, seed), min(most_views or self.views, self.views)
        )
