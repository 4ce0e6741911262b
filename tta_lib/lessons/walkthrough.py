"""What lets a walkthrough be written in plain variables, and still run in batch."""

import os
from dataclasses import asdict
from typing import Any

from tta_lib.bank import Bank, load_bank
from tta_lib.lessons.lesson import Lesson, open_lesson
from tta_lib.reproduce.settings import Settings

__all__: list[str] = []

_MOST_IMAGES = 300  # a walkthrough holds every view's logits in memory
_BUNDLED = {
    "clean_bank": "sample:clip-flickr",
    "shifted_bank": "sample:clip-flickr-small-object",
    "regression_bank": "sample:clip-regression",
    "stream_bank": "sample:clip-stream",
    "photo_bank": "sample:clip-photos",
}
_ROLES = dict(zip(_BUNDLED, ["views", "views", "regression", "stream", "photos"], strict=True))


def open_walkthrough(variables: dict[str, Any]) -> Lesson:
    """Check the parameters among a notebook's variables, and put their final values back.

    Text from papermill gets its type, a bundled bank gives way to the profile's, and a plug-in's
    methods join `own_methods`.
    """
    # On a second run, a parameter's name may hold a bank or one of the lesson's own tensors.
    given = {
        name: value
        for name, value in variables.items()
        if name in Settings.__dataclass_fields__
        and (
            value is None
            or isinstance(value, str | int | float | list | tuple | range | os.PathLike)
        )
    }
    lesson = open_lesson(given)
    settings = lesson.settings
    variables |= {name: value for name, value in asdict(settings).items() if name in given}
    variables |= {name: _bank(lesson, name) for name in _BUNDLED if name in given}
    for name in _BUNDLED:
        if name in given and not settings.folder:
            lesson.record_use(variables[name], _ROLES[name])
    variables["own_methods"] = list(dict.fromkeys([*settings.own_methods, *lesson.plugged_in]))
    variables["backbone"] = settings.backbones[0]
    if settings.use_model and not settings.folder and "photo_bank" in given:
        photos = variables["photo_bank"]
        variables["backbone"] = photos._manifest.backbone.source
        variables["use_model"] = not lesson._load_failure(photos)
    if settings.device != "auto":
        os.environ["TTA_DEVICE"] = settings.device
    return lesson


def _bank(lesson: Lesson, name: str) -> Bank:
    settings, bank = lesson.settings, None
    path = getattr(settings, name) or _BUNDLED[name]
    if path == _BUNDLED[name]:
        bank = next(iter(_of_the_profile(lesson, name)), None)
    bank = bank or load_bank(path)
    if name in ("clean_bank", "shifted_bank"):
        bank = bank.subset(settings.images or _MOST_IMAGES, settings.seed)
        return bank.take(views=min(settings.views, bank.views))
    return bank.subset(settings.stream_images, settings.seed) if name == "stream_bank" else bank


def _of_the_profile(lesson: Lesson, name: str) -> list[Bank]:
    """The banks that could stand in for a bundled one, best first."""
    if name == "stream_bank":
        return lesson.on_offer("stream") + lesson.on_offer("features")
    tests = lesson.on_offer("views")
    if name == "clean_bank" or not tests:
        return tests
    others = {
        "shifted_bank": tests[1:] + tests[:1],
        "regression_bank": lesson.on_offer("regression"),
        "photo_bank": lesson.on_offer("photos"),
    }
    return [bank for bank in others[name] if bank.fingerprint == tests[0].fingerprint]
