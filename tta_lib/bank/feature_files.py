"""Banks from features that were computed elsewhere."""

import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from tta_lib.bank.bank import Bank
from tta_lib.bank.manifest import unrecorded_facts
from tta_lib.bank.recipe import MAX_CLASSES, MAX_VIEWS
from tta_lib.bank.rows import Rows, short_hash
from tta_lib.methods.base import scale_problem
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.names import as_name
from tta_lib.support.text_files import readable

_REQUIRED = ("image_features", "labels", "text_features")
_OPTIONAL = ("class_names", "logit_scale", "backbone", "base_text_features")
_LAYOUT = (
    "Expected image_features (images, dim) or (images, views, dim), labels (images,) and "
    "text_features (classes, dim); optionally class_names, logit_scale, backbone and "
    "base_text_features (1000, dim)."
)


def unit_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype != np.float16:  # whose squares all fit, and which torch widens much faster
        array = (array / np.abs(array).max(axis=-1, keepdims=True)).astype(np.float32)
    return normalize(torch.tensor(array, dtype=torch.float32), dim=-1)


def unit_text(array: np.ndarray) -> torch.Tensor:
    """It carries a hash of the array, as its own last bits differ from one CPU to another."""
    text: Any = unit_tensor(array)
    text.stored_as = short_hash(array)
    return text


def _read_torch(path: Path) -> dict[str, np.ndarray]:
    def plain(value: Any) -> np.ndarray:
        if not isinstance(value, torch.Tensor):
            return np.asarray(value)
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if isinstance(names := content.get("class_names"), list | tuple):
            content["class_names"] = [as_name(name) for name in names]  # synonyms make no array
        return {name: plain(content[name]) for name in (*_REQUIRED, *_OPTIONAL) if name in content}
    except Exception:  # a foreign pickle can fail in any way
        raise TTAError(
            f"{path} does not hold a dict of plain tensors, and nothing else is ever unpickled. "
            f"Save one with torch.save. {_LAYOUT}"
        ) from None


def _in_rows(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Many projects keep a matrix as (dim, classes), to multiply by it."""
    if not all(name in arrays for name in _REQUIRED):
        return arrays
    images = arrays["image_features"]
    if images.ndim == 2 and len(images) != arrays["labels"].size == images.shape[1]:
        arrays = arrays | {"image_features": (images := images.T)}
    for name in ("text_features", "base_text_features"):
        text = arrays.get(name, np.empty(0))
        if text.ndim == 2 and text.dtype.kind == "f" and text.shape[:1] == images.shape[-1:]:
            # A square one shows its side by which vectors have unit length.
            is_unit = [np.allclose(np.linalg.norm(text, axis=a), 1, atol=2e-3) for a in (0, 1)]
            if len(text) != text.shape[1] or is_unit == [True, False]:
                arrays = arrays | {name: text.T}
    return arrays


def _read(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() in (".pt", ".pth"):
        return _read_torch(path)
    if not zipfile.is_zipfile(path):
        raise TTAError(f"{path} is neither a bank's folder nor a whole .npz file. {_LAYOUT}")
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: file[name] for name in (*_REQUIRED, *_OPTIONAL) if name in file}
    except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise TTAError(
            f"Cannot read {path} ({first_line(error)}). Pickled objects are never loaded: "
            "save plain arrays with numpy.savez, and names as numpy.array(names, dtype=str)."
        ) from None


def _problem(arrays: dict[str, np.ndarray]) -> str | None:
    if missing := [name for name in _REQUIRED if name not in arrays]:
        return f"it has no {', '.join(missing)}"
    images, labels, text = (arrays[name] for name in _REQUIRED)
    if images.ndim not in (2, 3) or images.size == 0:
        return f"image_features has shape {images.shape}"
    for name in ("image_features", "text_features", "base_text_features"):
        array = arrays.get(name, text)
        if name != "image_features" and array.shape[1:] != images.shape[-1:]:
            return f"{name} has shape {array.shape}, but image_features has {images.shape}"
        if array.dtype.kind != "f" or not np.isfinite(array).all() or not array.any(axis=-1).all():
            return f"{name} must be finite floating-point vectors, none of them zero"
    if labels.shape != images.shape[:1] or labels.dtype.kind not in "iu":
        return f"labels is {labels.dtype} {labels.shape}, not {len(images)} integers"
    if len(text) < 2 or labels.min() < -1 or not 0 <= labels.max() < len(text):
        return f"labels run from {labels.min()} to {labels.max()}, with {len(text)} classes"
    if "class_names" in arrays and arrays["class_names"].shape[:1] != text.shape[:1]:
        return f"there are {arrays['class_names'].size} class_names for {len(text)} classes"
    scale = arrays.get("logit_scale", np.array(100.0))
    if scale.size != 1 or scale.dtype.kind not in "fiu" or not 0 < scale.item() <= 1e6:
        return "logit_scale is not one positive number of at most a million"
    return scale_problem(scale.item())


def is_feature_cache(path: Path) -> bool:
    """Tip-Adapter's layout, which `load_feature_cache` opens."""
    return path.name.endswith("_f.pt") or (path / "test_f.pt").exists()


def lacks_text(cache: Path) -> TTAError:
    return TTAError(
        f"{cache} is a Tip-Adapter cache, which has no text features. Add --classes FILE and "
        "the --backbone that made it, or --text-features FILE."
    )


def load_npz(path: Path) -> Bank:
    return bank_from_arrays(_read(path), path, path.stem, "as stored")


def bank_from_arrays(arrays: dict[str, np.ndarray], path: Path, name: str, prompts: str) -> Bank:
    if problem := _problem(arrays := _in_rows(arrays)):
        raise TTAError(f"Cannot use {path}: {problem}. {_LAYOUT}")
    images, labels, text = (arrays[name] for name in _REQUIRED)
    if len(text) > MAX_CLASSES:
        raise TTAError(f"{path} has {len(text):,} classes; the limit is {MAX_CLASSES:,}.")
    images = images.reshape(len(images), -1, images.shape[-1])
    if images.shape[1] > MAX_VIEWS:
        raise TTAError(
            f"{path} has {images.shape[1]:,} views of each image; the limit is {MAX_VIEWS:,}."
        )
    base, names = arrays.get("base_text_features"), arrays.get("class_names", np.arange(len(text)))
    names = names if names.dtype.kind == "S" else names.astype(str)  # NumPy takes bytes for ASCII
    backbone = " ".join(np.asarray(arrays.get("backbone", "unnamed")).astype(str).ravel())
    ids = cache(lambda: list(map(short_hash, images)))
    return Bank(
        name=readable(name),
        backbone=backbone,
        feature_rows=Rows(lambda row: unit_tensor(images[row]), images.shape, ids),
        labels=torch.from_numpy(labels.astype(np.int64)),
        text_features=unit_text(text),
        class_names=[as_name(each) for each in names],
        logit_scale=float(arrays["logit_scale"].item()) if "logit_scale" in arrays else 100.0,
        prompts=prompts,
        paths=[f"row {row}" for row in range(len(images))],
        base_text_features=None if base is None else unit_text(base),
        _model=unrecorded_facts(backbone),
    )
