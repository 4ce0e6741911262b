"""What every method shares, and the simplest one: no adaptation at all."""

import math
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.methods.guards import guarded, own_torch
from tta_lib.methods.state import check_memory_names, exported, restored

STATE_VERSION = 2  # 1 did not say so, and did not hold the options
_NOT_STATE = ("text_features", "logit_scale", "built_with", "returns")


def cosine_logits(features: Tensor, text_features: Tensor, logit_scale: float) -> Tensor:
    """RTA Eqs. 3 and 8, and the exponent of SURE Eq. 1, where the scale is 1 / tau.

    Unit features (..., dim) and unit text features (classes, dim) -> (..., classes).
    RTA prints no scale, but without one no image would pass its confidence filter.
    """
    return logit_scale * features @ text_features.T


def scale_problem(logit_scale: float, least_logarithm: float = 1) -> str | None:
    """CLIP stores the logarithm of its scale, and papers print its inverse, the temperature."""
    if 0 < logit_scale < 1 or (least_logarithm < logit_scale < 6 and logit_scale % 1):
        kind, meant = ("a temperature", 1 / logit_scale)
        if logit_scale > 1:
            kind, meant = "the scale's logarithm", math.exp(logit_scale)
        return f"logit_scale is {logit_scale:.3g}, which looks like {kind}. If so, give {meant:.3g}"
    return None


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ValueError(message)


class Needs(NamedTuple):
    """What a method needs, beyond one image's centre view and the text features."""

    views: bool = False  # it has nothing to work with in the centre view alone
    label: bool = False  # it is an oracle
    image: bool = False  # the image's hash, by which it finds more than the features
    whole_set: bool = False  # it is transductive: it sees every image before it answers
    transformer: bool = False  # it tunes the image encoder, which must be one
    text_passes: int = 0  # through the text encoder, for each image and class; a gradient costs 3
    class_tables: int = 0  # how many tables of classes by classes it holds at once
    extra: tuple[str, str] = ("", "")  # an option that names a path, and what must be there


class Sample(NamedTuple):
    """One image, as a method meets it. Only a method that needs the last two is given them."""

    views: Any  # anything that slices like (views, dim)
    boxes: Tensor | None = None  # (views, 4)
    label: int | None = None
    image: str | None = None


class Method:
    """One image at a time: `step` scores it, and `reset` forgets every image seen so far.

    A subclass implements `score`. One that keeps state sets `streaming` and extends `reset`.
    """

    needs = Needs()
    returns: Literal["logits", "probabilities", "votes"] = "logits"  # what its scores are
    streaming = False  # True if an image's scores depend on the images before it
    views_needed: int | None = None  # None: every view that is offered
    heavy = False  # True if one step is enough work to share between CPU threads
    note = ""  # anything that a reader of its results should know
    warning = ""  # why it cannot work as it is set, if so
    built_with: Mapping[str, Any] = MappingProxyType({})  # its options, if it was made by name

    def __init_subclass__(cls) -> None:
        for name in {"step", "reset"} & set(vars(cls)):
            setattr(cls, name, guarded(vars(cls)[name]))

    @classmethod
    def needs_with(cls, options: Mapping[str, Any]) -> Needs:
        """`needs`, once these options are set."""
        chooses = isinstance(options.get("selector"), str) or options.get("views") == "pooled"
        return cls.needs._replace(views=cls.needs.views or chooses)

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

    @guarded
    def step(self, views: Any, boxes: Tensor | None = None) -> Tensor:
        """One image's views (views, dim), and their crop boxes (views, 4) -> scores (classes,)."""
        return self.score(self.read(views, 0, self.views_needed), self.on_device(boxes))

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define score(self, views, boxes)")

    def score_each(self, samples: Iterable[Sample]) -> Iterator[Tensor]:
        """The way in for every caller: each sample's scores (classes,), in turn."""
        told = [name for name in ("label", "image") if getattr(self.needs, name)]
        for sample in samples:
            extra = {name: getattr(sample, name) for name in told}
            yield self.step(sample.views, boxes=sample.boxes, **extra)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Scores (..., classes) -> probabilities, for confidence and calibration."""
        if self.returns == "votes":
            return scores / scores.sum(dim=-1, keepdim=True)
        return scores.softmax(dim=-1) if self.returns == "logits" else scores

    def reset(self) -> None:
        self.views_used = 0

    @property
    def remembers(self) -> tuple[str, ...]:
        """The attributes that make up its state. By default, all but its functions."""
        own = (name for name, value in vars(self).items() if self.streaming and not callable(value))
        return tuple(name for name in own if name not in _NOT_STATE)

    def is_exactly(self, kind: type) -> bool:
        """Whether a shortcut that was written for `kind` goes round nobody's own code."""
        return type(self) is kind and not any(callable(getattr(kind, n, None)) for n in vars(self))

    def _settings(self) -> dict[str, Any]:
        others = {*self.remembers, "views_used", "note", "warning", "returns"}
        plain = {n: v for n, v in vars(self).items() if isinstance(v, int | float | str)}
        return {"kind": type(self).__name__} | {n: v for n, v in plain.items() if n not in others}

    def state_dict(self) -> dict[str, Any]:
        """A copy of what it remembers, and of what that is valid for."""
        given = {"text_features": exported(self.text_features), "settings": self._settings()}
        given |= {"format_version": STATE_VERSION, "options": dict(self.built_with)}
        return given | {"views_used": self.views_used, "memory": exported(self)}

    @own_torch()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from where the same method, on these classes and this backbone, was."""
        version = state.get("format_version", 1)
        require(version in range(1, STATE_VERSION + 1), f"State format {version} is not known.")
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
        pairs = (self._settings(), state["settings"]), (self.built_with, state.get("options", {}))
        for wanted, saved in pairs:
            for name in filter(saved.__contains__, wanted):
                value = wanted[name]
                require(
                    saved[name] == value,
                    f"The state's {name} is {saved[name]}, and this method's {value}.",
                )
        is_declared = type(self).remembers is not Method.remembers
        memory = self.from_format_1(state["memory"]) if version == 1 else state["memory"]
        check_memory_names(memory, self, allow_more=not is_declared)
        self.reset()
        self.text_features, self.views_used = theirs.clone(), state["views_used"]
        for name, value in memory.items():
            setattr(self, name, restored(value, getattr(self, name, None), ours.device))

    def from_format_1(self, memory: dict[str, Any]) -> dict[str, Any]:
        """What a state of that format remembers, in today's form."""
        return memory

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
