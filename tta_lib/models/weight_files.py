"""MODEL:FILE. Bare weights do not say how they were trained, so their name has to."""

import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import open_clip
from PIL import Image
from torchvision.transforms.functional import to_pil_image

from tta_lib.data.views import Box
from tta_lib.support.errors import TTAError, some, warn

_SETTINGS = ("mean", "std", "interpolation", "resize_mode")


def _refuse_programs(model: str, path: Path) -> None:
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


def preprocessing_of_file(
    model: str, like: str, path: Path, as_stored: bool
) -> dict[str, Any] | None:
    """That of the published weights `like`, or else the one on which all of the model's agree."""
    _refuse_programs(model, path)
    tags = [like] if like else open_clip.list_pretrained_tags_by_model(model)
    published = (open_clip.get_pretrained_cfg(model, tag) for tag in tags)
    counts = Counter(tuple((name, each.get(name)) for name in _SETTINGS) for each in published)
    has_twin = not like and open_clip.get_model_config(f"{model}-quickgelu")
    if (has_twin or len(counts) > 1) and not as_stored:
        unknown = "it needs GELU or QuickGELU" if has_twin else "images are normalised and resized"
        twin = f"For OpenAI's weights, or any tuned from them, use {model}-quickgelu:{path}. "
        raise TTAError(
            f"{path} does not say {'whether' if has_twin else 'how'} {unknown}, and a wrong guess "
            f"costs accuracy. {twin if has_twin else ''}Name the published weights that it is "
            f"like, as {model}:TAG:{path} (the tags are {some(tags, 12) or 'none'}), or give a "
            "folder whose open_clip_config.json says so."
        )
    if not counts and not as_stored:
        warn(
            f"No weights are published for {model}, so it gets open_clip's default way to "
            "normalise and resize images. A folder's open_clip_config.json can state another."
        )
    return dict(counts.most_common(1)[0][0]) if counts else None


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
