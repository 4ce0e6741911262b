"""Finding image files and turning any of them into 8-bit RGB."""

import hashlib
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tta_lib.errors import TTAError, first_line

__all__: list[str] = []

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".gif", ".webp", ".avif", ".bmp", ".tif", ".tiff", ".ppm"}
)
# By content, whatever the suffix. The list keeps out formats that Pillow hands to other programs.
_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "BMP", "TIFF", "PPM"]
MAX_PIXELS = 150_000_000


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries, sorted, without what editors and operating systems leave there."""
    litter = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
    entries = (p for p in folder.iterdir() if not p.name.startswith(".") and p.name not in litter)
    return sorted(entries, key=lambda path: path.name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def find_images(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every image at any depth, in a fixed order. Links are followed, but not in circles."""
    if folder.resolve() in above:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from find_images(entry, (*above, folder.resolve()))
        elif is_image(entry):
            yield entry


def content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow would clip deep greys at 255 and turn the picture white.
        grey = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = 65535 if image.mode.startswith("I;16") else _nearest_white(grey)
        image = Image.fromarray((grey * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # The colour under a transparent pixel is arbitrary; show it on white, as a viewer does.
        white_page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white_page, image.convert("RGBA"))
    return image.convert("RGB")


def _nearest_white(grey: np.ndarray) -> float:
    brightest = float(grey.max())
    return next((white for white in (1.0, 255.0, 65535.0) if brightest <= white), brightest)


def open_image(path: Path, exif_rotation: bool = True) -> Image.Image:
    """Decode a whole image, or raise an error that says what is wrong with the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            opened = Image.open(path, formats=[f for f in _FORMATS if f in _readable_formats()])
        with opened as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.load()
            if exif_rotation:
                ImageOps.exif_transpose(image, in_place=True)
            return to_rgb(image)
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except FileNotFoundError:
        reason = "no such file"
    except Image.UnidentifiedImageError:
        reason = "not an image" if path.stat().st_size else "empty file"
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        reason = first_line(error)
    raise TTAError(f"{path}: {reason}")


def _readable_formats() -> list[str]:
    Image.init()
    return list(Image.OPEN)
