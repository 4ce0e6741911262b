"""The one door for images as Python holds them: PIL, arrays, tensors, bytes, rows and paths."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from tta_lib.data.images import (
    MAX_PIXELS,
    ImageFile,
    PackedFile,
    Unreadable,
    in_eight_bits,
    to_rgb,
    upright,
)
from tta_lib.support.errors import TTAError, first_line, some

Picture = Image.Image | ImageFile
IMAGE_COLUMNS = ("image", "img", "jpg", "jpeg", "png", "webp")
_CHANNELS = (1, 3, 4)


def each_picture(images: Any) -> Iterator[Picture]:
    """One image, a batch, or any iterable of those. Each is copied before the next is asked for."""
    images = _cell(images)
    if isinstance(images, pd.DataFrame | Set):
        kind = type(images).__name__
        raise TTAError(f"A {kind} is no sequence of images. Give a list, or one column.")
    is_iterable = isinstance(images, Iterable) or hasattr(images, "__getitem__")
    for each in images if is_iterable and not _is_one(images) else [images]:
        each = _cell(each)
        is_batch = _is_pixels(each) and each.ndim == 4
        yield from map(as_picture, each if is_batch else [each])


def _is_pixels(given: Any) -> bool:
    is_array = isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
    return is_array or isinstance(given, torch.Tensor)


def _is_one(given: Any) -> bool:
    whole = Image.Image | str | os.PathLike | bytes | bytearray | memoryview
    return isinstance(given, whole) or _is_pixels(given) or hasattr(given, "read")


def _cell(given: Any) -> Any:
    """What a Hugging Face row or cell holds."""
    if not isinstance(given, Mapping):
        return given
    for name in ("bytes", *IMAGE_COLUMNS, "path"):
        if given.get(name) is not None:
            return _cell(given[name])
    raise TTAError(f"This mapping has no image, but {some(list(given), 3)[:200]}. Give its images.")


def as_picture(given: Any) -> Picture:
    """A file, or an upright RGB image that nothing else refers to."""
    given = _cell(given)
    if isinstance(given, PackedFile):
        return given
    if isinstance(given, str | os.PathLike):
        return _path(os.fsdecode(given))
    if isinstance(given, bytes | bytearray | memoryview) or hasattr(given, "read"):
        read = getattr(given, "getvalue", None) or getattr(given, "read", lambda: given)
        content = bytes(read())
        return PackedFile("An image that was given as bytes", lambda: content)
    image = _from_pixels(given) if _is_pixels(given) else given
    if not isinstance(image, Image.Image):
        raise TTAError(
            "An image is a PIL image, a path, an array, a tensor or a file's bytes, and not "
            f"{type(given).__name__}. Of (image, label) pairs, give the images alone."
        )
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise Unreadable(
            f"An image has {image.width} x {image.height} pixels: it is empty, or beyond the limit "
            f"of {MAX_PIXELS:,}. If it is a crop, check its box."
        )
    try:
        image.load()
    except (OSError, ValueError, AssertionError, AttributeError) as error:  # the last, once closed
        raise Unreadable(f"A PIL image is cut off, or was closed ({first_line(error)}).") from None
    return to_rgb(upright(image))


def _path(text: str) -> Path:
    if len(text) > 1000 or text.startswith(("data:", "http://", "https://")):
        raise TTAError(
            f"{text[:30]}... is not a path. Decode base64, or download an address, and give the "
            "bytes."
        )
    if os.path.isdir(path := Path(text).expanduser()):  # noqa: PTH112 (a long name is no error here)
        raise TTAError(f"{path} is a folder. Pass its files, such as sorted(folder.glob('*.jpg')).")
    return path


def _from_pixels(given: Any) -> Image.Image:
    """Where the shape allows both, a tensor has its channels first and an array has them last."""
    if is_tensor := isinstance(given, torch.Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    pixels = given[..., None] if given.ndim == 2 else given
    if pixels.ndim != 3 or not {pixels.shape[0], pixels.shape[2]} & set(_CHANNELS):
        raise TTAError(
            f"The shape {given.shape} is not that of an image: give (height, width), or add 1, 3 "
            "or 4 channels, first or last. A batch has four dimensions."
        )
    if given.ndim == 3 and len(pixels) in _CHANNELS and (is_tensor or pixels.shape[2] > 4):
        pixels = np.moveaxis(pixels, 0, 2)
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    if pixels.size == 0:
        return Image.new("RGB", pixels.shape[1::-1])
    if pixels.dtype == np.uint16:
        return in_eight_bits(pixels)
    low, high, is_share = float(pixels.min()), float(pixels.max()), pixels.dtype.kind in "fb"
    white = 1 if is_share and high < 3 else 255  # normalised pixels stay below 3
    if not -0.2 * white <= low <= high <= 1.2 * white:  # a bicubic resize overshoots a little
        raise TTAError(
            f"These pixels run from {low:.3g} to {high:.3g}. Give them from 0 to 1 or from 0 to "
            "255, and not normalised: the model does that itself."
        )
    return Image.fromarray((pixels * (255 / white)).round().clip(0, 255).astype(np.uint8))
