"""MODEL:FILE. Bare weights do not say how they were trained, so their architecture has to."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import open_clip
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from tta_lib.data.views import Box
from tta_lib.errors import TTAError, warn

__all__: list[str] = []

_SETTINGS = ("mean", "std", "interpolation", "resize_mode")


def check_weights_file(model: str, path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_script = any(name.endswith("/constants.pkl") for name in archive.namelist())
        if is_script:
            raise TTAError(
                f"{path} is a TorchScript program, as OpenAI ships its models, and we run no code "
                f"from a file. For OpenAI's own weights, use --backbone "
                f"{model.removesuffix('-quickgelu')}-quickgelu:openai. Or, if you trust the file, "
                "load it with torch.jit.load and save its weights alone."
            )
    if open_clip.get_model_config(f"{model}-quickgelu"):
        warn(
            f"{model} is built with GELU, and OpenAI's weights need QuickGELU. If {path.name} is "
            f"theirs or was tuned from theirs, use --backbone {model}-quickgelu:{path}."
        )


def usual_preprocessing(model: str) -> dict[str, Any] | None:
    """What open_clip's published weights of this architecture use."""
    tags = open_clip.list_pretrained_tags_by_model(model)
    published = (open_clip.get_pretrained_cfg(model, tag) for tag in tags)
    counts = Counter(tuple((name, each.get(name)) for name in _SETTINGS) for each in published)
    usual = dict(counts.most_common(1)[0][0]) if counts else None
    if len(counts) != 1:
        used = "OpenAI's" if usual is None else f"the commonest ({usual})"
        warn(
            f"No one way to normalise and resize images is published for {model}, so {used} is "
            "used. If yours differs, give a folder whose open_clip_config.json states it."
        )
    return usual


def own_first_view(
    shape: tuple[int, int], mode: str, interpolation: str, image: Image.Image, size: int
) -> tuple[Image.Image, Box]:
    """open_clip's own resize to `shape`, stretched to a square if it is not one."""
    raw = {"mean": (0, 0, 0), "std": (1, 1, 1), "resize_mode": mode, "interpolation": interpolation}
    pixels = open_clip.image_transform(shape, is_train=False, **raw)(image)
    view = to_pil_image((255 * pixels).round().byte()).resize((size, size))
    (width, height), aspect = image.size, shape[1] / shape[0]
    across, down = min(width, height * aspect), min(height, width / aspect)
    left, top = ((width - across) / 2, (height - down) / 2) if mode == "shortest" else (0, 0)
    return view, (left, top, width - left, height - top)
