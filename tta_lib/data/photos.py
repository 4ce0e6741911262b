"""The pictures in the lessons: photos that scikit-image ships, plain and shifted."""

import io
from itertools import product
from pathlib import Path

from PIL import Image

from tta_lib.data.views import small_object
from tta_lib.errors import unknown
from tta_lib.files import write_atomically
from tta_lib.folders import cache_folder

__all__ = ["example_photo", "write_example_photos"]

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


def write_example_photos(folder: Path | None = None, varied: bool = False) -> Path:
    """Lay the photos out as a dataset, by default in the cache, and return its root.

    They go in WordNet-id folders; if `varied`, four subjects go in class folders, each also as
    three small objects.
    """
    from skimage import data

    root = (folder or cache_folder("photos")) / (
        "scikit-image-examples" if varied else PHOTOS_DATASET
    )
    if varied:
        photos = {
            name: Image.fromarray(getattr(data, name)())
            for name in (*_WORDNET_IDS, "rocket", "astronaut")
        }
        images = {f"{name}/plain.png": photo for name, photo in photos.items()}
        for name, index in product(photos, "123"):
            images[f"{name}/small-object-{index}.png"] = small_object(photos[name], name + index)
    else:
        images = {
            f"{_WORDNET_IDS[name.partition('-')[0]]}/{name}.png": example_photo(name)
            for name in PHOTO_NAMES
        }
    for name, image in images.items():
        if not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            content = io.BytesIO()
            image.save(content, "PNG")
            write_atomically(root / name, content.getvalue())
    return root
