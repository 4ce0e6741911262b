"""The pictures in the lessons: photos that scikit-image ships, plain and shifted."""

import io
from pathlib import Path

from PIL import Image

from tta_lib.data.views import small_object
from tta_lib.support.errors import unknown
from tta_lib.support.files import write_atomically
from tta_lib.support.folders import cache_folder

# Model-labelled with the nearest ImageNet class: tabby cat and espresso.
_WORDNET_IDS = {"cat": "n02123045", "coffee": "n07920052"}
PHOTOS_DATASET = "scikit-image-photos"
PHOTO_NAMES = [*_WORDNET_IDS, *(f"{name}-small-object" for name in _WORDNET_IDS)]


def example_photo(name: str) -> Image.Image:
    """ "cat" or "coffee"; with "-small-object" added, the same under the synthetic shift."""
    from skimage import data

    if name not in PHOTO_NAMES:
        raise unknown("photo", name, PHOTO_NAMES)
    subject, _, shift = name.partition("-")
    photo = Image.fromarray(getattr(data, subject)())
    return small_object(photo, subject) if shift else photo


def varied_photos() -> dict[str, Image.Image]:
    """Scenes and textures that are installed with scikit-image and scikit-learn."""
    from skimage import data
    from sklearn.datasets import load_sample_image

    names = ("astronaut", "cat", "coffee", "rocket", "camera", "brick", "grass", "coins")
    arrays = {name: getattr(data, name)() for name in names}
    arrays["motorcycle"] = data.stereo_motorcycle()[0]
    arrays |= {name: load_sample_image(f"{name}.jpg") for name in ("china", "flower")}
    return {name: Image.fromarray(array).convert("RGB") for name, array in arrays.items()}


def write_example_photos(folder: Path | None = None) -> Path:
    """Lay the photos out in WordNet-id folders, by default in the cache, and return their root."""
    root = (folder or cache_folder("photos")) / PHOTOS_DATASET
    for name in PHOTO_NAMES:
        if not (path := root / _WORDNET_IDS[name.partition("-")[0]] / f"{name}.png").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            example_photo(name).save(content := io.BytesIO(), "PNG")
            write_atomically(path, content.getvalue())
    return root
