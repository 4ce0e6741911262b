"""What every method shares, and the simplest one: no adaptation at all."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.state import exported, restored

__all__ = ["Method", "ZeroShot", "cosine_logits"]


def cosine_logits(features: Tensor, text_features: Tensor, logit_scale: float) -> Tensor:
    """RTA Eqs. 3 and 8, and the exponent of SURE Eq. 1, where the scale is 1 / tau.

    Unit features (..., dim) and unit text features (classes, dim) -> (..., classes).
    RTA prints no scale, but without one no image would pass its confidence filter.
    """
    return logit_scale * features @ text_features.T


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


class Method:
    """One image at a time: `step` scores it, and `reset` forgets every image seen so far.

    A subclass implements `score`. One that keeps state sets `streaming` and extends `reset`.
    """

    streaming = False  # True if an image's scores depend on the images before it
    oracle = False  # True if `step` takes the label
    needs_views = False  # True if it has nothing to work with in the centre view alone
    needs_image = False  # True if `step` takes the image's hash, to find more than its features
    heavy = False  # True if one step is enough work to share between CPU threads
    votes = False  # True if its scores count votes, which say nothing of how sure each voter was
    note = ""  # anything that a reader of its results should know
    warning = ""  # why it cannot work as it is set, if so
    class_tables = 0  # how many tables of classes by classes it holds at once
    views_needed: int | None = None  # None: every view that is offered

    def __init__(self, text_features: Tensor, logit_scale: float = 100.0) -> None:
        text = torch.as_tensor(text_features).detach()
        require(
            text.ndim == 2 and len(text) >= 2,
            f"text_features must be (classes, dim) with 2 or more classes, not {tuple(text.shape)}",
        )
        require(bool(text.isfinite().all()), "text_features has values that are not finite")
        require(0 < logit_scale < math.inf, f"logit_scale must be positive, not {logit_scale}")
        # Half precision would round a prototype's small updates away.
        self.text_features = normalize(text if text.dtype == torch.float64 else text.float(), dim=1)
        self.logit_scale = float(logit_scale)
        self.views_used = 0

    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        """One image's views (views, dim), and their crop boxes (views, 4) -> scores (classes,)."""
        return self.score(self.read(views, 0, self.views_needed), self.on_device(boxes))

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define score(self, views, boxes)")

    def probabilities(self, scores: Tensor) -> Tensor:
        """Scores (..., classes) -> probabilities, for confidence and calibration."""
        return scores.softmax(dim=-1)

    def reset(self) -> None:
        self.views_used = 0

    @property
    def remembers(self) -> tuple[str, ...]:
        """The attributes that make up its state. By default, all but its functions."""
        own = (name for name, value in vars(self).items() if self.streaming and not callable(value))
        return tuple(name for name in own if name not in ("text_features", "logit_scale"))

    def is_exactly(self, kind: type) -> bool:
        """Whether a shortcut that was written for `kind` goes round nobody's own code."""
        return type(self) is kind and not any(callable(getattr(kind, n, None)) for n in vars(self))

    def _settings(self) -> dict[str, Any]:
        others = {*self.remembers, "views_used", "note", "warning", "votes"}
        plain = {n: v for n, v in vars(self).items() if isinstance(v, int | float | str)}
        return {"kind": type(self).__name__} | {n: v for n, v in plain.items() if n not in others}

    def state_dict(self) -> dict[str, Any]:
        """A copy of what it remembers, and of what that is valid for."""
        given = {"text_features": exported(self.text_features), "settings": self._settings()}
        return given | {"views_used": self.views_used, "memory": exported(self)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from where the same method, on these classes and this backbone, was."""
        ours, theirs = self.text_features, state["text_features"].to(self.text_features)
        require(
            ours.shape == theirs.shape,
            f"The state is for other classes or another backbone: it has {len(theirs)} classes of "
            f"{theirs.shape[1]} dimensions, and this method {len(ours)} of {ours.shape[1]}.",
        )
        require(
            torch.allclose(ours, theirs, atol=2e-3),
            "The state is for other classes, prompts or another backbone: its prototypes differ.",
        )
        for name, value in self._settings().items():
            saved = state["settings"].get(name, value)
            require(saved == value, f"The state's {name} is {saved}, and this method's {value}.")
        self.reset()
        self.text_features, self.views_used = theirs.clone(), state["views_used"]
        for name, value in state["memory"].items():
            setattr(self, name, restored(value, getattr(self, name, None), ours.device))

    def logits(self, features: Tensor) -> Tensor:
        return cosine_logits(features, self.text_features, self.logit_scale)

    def on_device(self, boxes: Tensor | None) -> Tensor | None:
        return None if boxes is None else torch.as_tensor(boxes).to(self.text_features)

    def read(self, views: Any, start: int = 0, stop: int | None = None) -> Tensor:
        """A unit-length copy of `views[start:stop]` on this method's device, counted as used."""
        dim = self.text_features.shape[1]
        part = torch.as_tensor(views[start:stop]).to(self.text_features)
        if part.ndim != 2 or part.shape[1] != dim or len(part) == 0:
            shape = tuple(getattr(views, "shape", part.shape))
            raise ValueError(f"step takes one image's views, shaped (views, {dim}), not {shape}")
        require(math.isfinite(part.detach().sum()), "this image has features that are not finite")
        self.views_used += len(part)
        return normalize(part, dim=1)


class ZeroShot(Method):
    """The logits of view 0, the centre crop."""

    views_needed = 1

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        return self.logits(views[0])
