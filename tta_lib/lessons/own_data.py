"""The dataset of the own-data lesson: the user's folder, or the example photos."""

from dataclasses import replace

from tta_lib.bank import Bank
from tta_lib.data import Dataset, load_dataset
from tta_lib.data.photos import write_example_photos
from tta_lib.errors import TTAError
from tta_lib.lessons.lesson import Lesson
from tta_lib.reproduce.sources import Source
from tta_lib.reproduce.store import open_source

__all__ = ["own_bank", "own_dataset"]

_EXAMPLES = "scikit-image photos, some with the synthetic shift"


def own_dataset(lesson: Lesson) -> Dataset:
    settings = lesson.settings
    if settings.folder:
        dataset = load_dataset(settings.folder, settings.classes).subset(
            settings.images, settings.seed
        )
        if dataset.multi_label:
            raise TTAError(
                "This lesson needs one label for each image. Use `tta evaluate` for mAP."
            )
        return dataset
    if settings.classes:
        raise TTAError("`classes` names the classes of your own `folder`. Set that as well.")
    return load_dataset(write_example_photos(varied=not lesson.is_prepared()))


def own_bank(lesson: Lesson, dataset: Dataset) -> Bank:
    """`dataset`, encoded once and cached. Where nothing else is encoded, the photos' own bank."""
    settings = lesson.settings
    if lesson.is_prepared() and not settings.folder:
        if settings.profile == "sample" and (settings.min_area, settings.flip) != (0.08, True):
            raise TTAError(
                "The bundled photos have the usual views. Set `folder` to use another recipe."
            )
        return replace(lesson.bank("photos"), name=_EXAMPLES)
    source = Source(
        "views", None, dataset, settings.backbones[0], settings.views, None, settings.prompts
    )
    bank = open_source(source, settings)
    return bank if settings.folder else replace(bank, name=_EXAMPLES)
