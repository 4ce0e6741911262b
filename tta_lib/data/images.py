"""Finding image files and turning any of them into 8-bit RGB."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pi_heif
from PIL import ExifTags, Image, PngImagePlugin

from tta_lib.support.errors import TTAError, first_line, some, warn

_SUFFIXES = "jpg jpeg jpe jfif mpo png apng gif webp avif heic heif hif bmp dib tif tiff "
IMAGE_SUFFIXES = frozenset(f".{s}" for s in (_SUFFIXES + "ppm pgm pbm pnm jp2 j2k jpx").split())
_NOT_PICTURES = ".txt .md .json .jsonl .csv .tsv .xml .yaml .db .ini .py .ipynb .mat .xlsx .log "
_NOT_PICTURES += ".cls .parquet .safetensors .npz"
# By content, whatever the suffix. The list keeps out formats that Pillow hands to other programs.
_FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "BMP", "DIB", "TIFF", "PPM", "JPEG2000"]
MAX_PIXELS = 150_000_000
# An EXIF orientation -> what turns such an image upright.
_TURNS = dict(zip((2, 4, 8, 3, 6, 5, 7), Image.Transpose, strict=True))


class Unreadable(TTAError):
    """One image cannot be had, and others may well be."""


class PackedFile(NamedTuple):
    """An image file that lies inside another file, or in memory."""

    name: str
    read: Callable[[], bytes]

    def __str__(self) -> str:
        return self.name

    def open(self, mode: str) -> IO[bytes]:
        return io.BytesIO(self.read())


ImageFile = Path | PackedFile


def is_visible(name: str) -> bool:
    """False for what editors and operating systems leave in a folder."""
    litter = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}
    return not name.startswith(".") and name not in litter


def visible_entries(folder: Path) -> list[Path]:
    return sorted((p for p in folder.iterdir() if is_visible(p.name)), key=lambda path: path.name)


def is_image(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES and "." in name


def find_files(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file below `folder` in a fixed order, and every empty folder, which ends in a slash.

    Links are followed, but not in circles.
    """
    if (real := folder.resolve()) in above:
        return
    entries = sorted((e.name, e.is_dir()) for e in os.scandir(folder) if is_visible(e.name))
    if prefix and not entries:
        yield prefix
    for name, is_folder in entries:
        if is_folder:
            yield from find_files(folder / name, f"{prefix}{name}/", (*above, real))
        else:
            yield prefix + name


def find_images(folder: Path) -> Iterator[Path]:
    return (folder / name for name in find_files(folder) if is_image(name))


def warn_of_other_files(files: Iterable[str]) -> None:
    """Name what lies among the images and may be one, in a format that we do not read."""
    others = [
        file
        for file in files
        if Path(file).suffix.lower() not in _NOT_PICTURES.split()
        and Path(file).name.upper() not in ("README", "LICENSE")
    ]
    if others:
        kinds = sorted({Path(name).suffix.lower() or "no suffix" for name in others})
        warn(
            f"Left out {len(others)} files of a kind that we do not read ({some(kinds, 10)}): "
            f"{some(others)}. If they are pictures, convert them to JPEG or PNG."
        )


def content_hash(path: ImageFile) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError as error:
        raise Unreadable(f"{path}: {error.strerror or first_line(error)}") from None


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = in_eight_bits(np.asarray(image))  # Pillow would clip at 255, to white
    if image.has_transparency_data:
        # The colour under a transparent pixel is arbitrary; show it on white, as a viewer does.
        white_page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white_page, image.convert("RGBA"))
    return image.convert("RGB")


def in_eight_bits(values: np.ndarray) -> Image.Image:
    """White is the lowest common full scale that holds them: a camera may use 12 bits of 16."""
    values = values.astype(np.float32)
    finite = values[np.isfinite(values)]
    black, brightest = float(finite.min(initial=0)), float(finite.max(initial=0))
    span = brightest - black
    scales = (1, 255, 1023, 4095, 16383, 65535)
    white = next((scale for scale in scales if scale / 4 < span <= scale), span or 1)
    shades = np.nan_to_num((values - black) * (255 / white), posinf=255)
    return Image.fromarray(shades.round().clip(0, 255).astype(np.uint8))


def upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes every tag again, and so fails if any of them is odd."""
    with suppress(Exception):  # EXIF breaks in any way
        turned = image.transpose(_TURNS[int(image.getexif()[ExifTags.Base.Orientation])])
        turned.info = {k: v for k, v in image.info.items() if k in ("transparency", "icc_profile")}
        return turned
    return image


def _opened(file: IO[bytes]) -> Image.Image:
    """The header alone."""
    image = Image.open(file, formats=_readable_formats())
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def is_too_large(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            _opened(file)
    except Exception as error:  # `open_image` explains any other fault
        return isinstance(error, Image.DecompressionBombError)
    return False


def _deep_colour_tiff(file: IO[bytes]) -> Image.Image | None:
    """Pillow keeps only the high byte of 16-bit colour, and cannot open float colour."""
    import tifffile

    with suppress(Exception), tifffile.TiffFile(file, offset=0) as tiff:  # or Pillow has its turn
        page: Any = tiff.pages[0]
        if page.samplesperpixel in (3, 4) and page.bitspersample > 8 and page.size <= MAX_PIXELS:
            image = in_eight_bits(np.moveaxis(page.asarray(), page.axes.index("S"), 2)[..., :3])
            image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
            return image
    return None


def open_image(path: ImageFile, exif_rotation: bool = True) -> Image.Image:
    """Decode a whole image, or raise an error that says what is wrong with the file."""
    try:
        with path.open("rb") as file:
            start = file.read(2)
            image = (start in (b"II", b"MM") and _deep_colour_tiff(file)) or _opened(file)
            image.load()
            return to_rgb(upright(image) if exif_rotation else image)
    except Unreadable:
        raise
    except Image.DecompressionBombError:
        reason = f"more than the limit of {MAX_PIXELS:,} pixels"
    except MemoryError:
        reason = "too large for the free memory"
    except FileNotFoundError:
        reason = "no such file"
    except Image.UnidentifiedImageError:
        reason = "not an image" if start else "empty file"
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = first_line(error)
    raise Unreadable(f"{path}: {reason}")


@cache
def _readable_formats() -> list[str]:
    # For good: `catch_warnings` is not safe on the threads that decode. We have our own limit.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    pi_heif.register_heif_opener()
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # or a 1 MB profile is refused
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]
