"""The pictures in the lessons: two CC0 photos that scikit-image ships, plain and shifted."""

from pathlib import Path

from PIL import Image

from tta_lib.data.views import small_object
from tta_lib.errors import unknown

__all__ = ["example_photo"]

# Model-labelled with the nearest ImageNet class: tabby cat and espresso.
_WORDNET_IDS = {"cat": "n02123045", "coffee": "n07920052"}
PHOTO_NAMES = [*_WORDNET_IDS, *(f"{name}-small-object" for name in _WORDNET_IDS)]


def example_photo(name: str) -> Image.Image:
    """ "cat" or "coffee"; with "-small-object" added, the same under the synthetic shift."""
    from skimage import data

    if name not in PHOTO_NAMES:
        raise unknown("photo", name, PHOTO_NAMES)
    subject, _, shift = name.partition("-")
    photo = Image.fromarray(getattr(data, subject)())
    return small_object(photo, subject) if shift else photo


def write_example_photos(folder: Path) -> Path:
    """Lay the photos out as a dataset of WordNet-id folders, and return its root."""
    root = folder / "scikit-image-photos"
    for name in PHOTO_NAMES:
        path = root / _WORDNET_IDS[name.partition("-")[0]] / f"{name}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            example_photo(name).save(path)
    return root
