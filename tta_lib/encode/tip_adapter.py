"""Tip-Adapter's feature caches: test_f.pt and test_l.pt, which hold no text features."""

from pathlib import Path

import numpy as np
import torch

from tta_lib.bank.bank import Bank
from tta_lib.bank.feature_files import bank_from_arrays, lacks_text
from tta_lib.data.class_names import class_list
from tta_lib.data.layouts import load_dataset
from tta_lib.models.catalogue import load_backbone
from tta_lib.models.prompt_encoder import PromptEncoder
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.support.errors import TTAError


def _array(path: Path) -> np.ndarray:
    if not path.is_file():
        raise TTAError(f"There is no file at {path}. Check the path.")
    try:
        if path.suffix == ".npy":
            return np.load(path, allow_pickle=False)
        tensor = torch.load(path, map_location="cpu", weights_only=True).detach()
        return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    except Exception:  # a foreign pickle can fail in any way
        raise TTAError(
            f"{path} does not hold one plain tensor, and nothing else is ever unpickled. "
            "Save the tensor alone, with torch.save or numpy.save."
        ) from None


def load_feature_cache(
    path: str | Path,
    *,
    classes: str | Path | None = None,
    backbone: str | None = None,
    text_features: str | Path | None = None,
    prompts: str | Path = "basic",
    device: str = "auto",
) -> Bank:
    """Open a cache's folder, or its `*_f.pt`.

    The text side is the file `text_features`, or else `classes` (names, a file or the dataset's
    folder) encoded by `backbone`. A cache does not record its backbone: it must be the same one.
    """
    path = Path(path).expanduser()
    path = path / "test_f.pt" if path.is_dir() else path
    if not (text_features or (classes and backbone)):
        raise lacks_text(path)
    features = _array(path)
    arrays = {"image_features": features, "labels": _array(path.with_name(path.name[:-4] + "l.pt"))}
    if classes:
        names = load_dataset(classes).class_names if Path(classes).is_dir() else class_list(classes)
        arrays["class_names"] = np.array(names)
    if text_features:
        arrays["text_features"] = _array(Path(text_features).expanduser())
    else:
        assert backbone
        prompt_set, model = load_prompts(prompts, backbone), load_backbone(backbone, device)
        arrays["text_features"] = PromptEncoder(model, names, prompt_set).text_features().numpy()
        arrays["base_text_features"] = model.base_text_features.numpy()
        arrays["logit_scale"], backbone = np.array(model.logit_scale), model.name
    arrays["backbone"] = np.array(backbone or "unnamed")
    source = "as stored" if text_features else Path(prompts).name
    return bank_from_arrays(arrays, path, path.absolute().parent.name, source)
