"""DiffTPT's generated images: a diffusion model's variations of each image of a dataset."""

import io
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import functional

from tta_lib.data import Dataset
from tta_lib.data.images import content_hash, open_image
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.files import digest, require_folder_path, write_atomically
from tta_lib.support.runtime import pick_device, progress_bar


def _pipeline(model: str, device: torch.device) -> Any:
    try:
        from diffusers import StableDiffusionImageVariationPipeline as Pipeline
    except ImportError:
        raise TTAError('Generating images needs diffusers: pip install ".[diffusion]".') from None
    try:
        pipeline = Pipeline.from_pretrained(model)
    except Exception as error:  # hubs and model libraries share no exception type
        raise TTAError(
            f"Could not get the diffusion model {model}: {first_line(error)}. "
            "Check your connection to huggingface.co, or give its folder as --model."
        ) from error
    pipeline.set_progress_bar_config(disable=True)
    return pipeline.to(device)


def generate_variations(
    dataset: Dataset, out: Path, model: str, count: int, steps: int, seed: int, device: str
) -> None:
    """Write `out`/an image's path/N.png. Files that are there are kept, so that it resumes."""
    require_folder_path(out)
    if not dataset.pack and out.resolve().is_relative_to(dataset.root.resolve()):
        raise TTAError(
            f"Inside {dataset.root}, they would count as test images. Give another --out."
        )
    pipeline = _pipeline(model, pick_device(device))
    size, statistics = pipeline.image_encoder.config.image_size, pipeline.feature_extractor
    with progress_bar("generating", len(dataset) * count, True) as bar:
        for path in dataset.paths:
            image = functional.to_tensor(open_image(dataset.file(path), dataset.exif_rotation))
            # The model was trained on images that were squashed with no antialiasing.
            image = torch.nn.functional.interpolate(image[None], (size, size), mode="bicubic")
            image = functional.normalize(image, statistics.image_mean, statistics.image_std)
            key = content_hash(dataset.file(path))
            (out / path).mkdir(parents=True, exist_ok=True)
            for index in range(count):
                if not (file := out / path / f"{index:03}.png").exists():
                    generator = torch.Generator().manual_seed(int(digest(seed, key, index)[:8], 16))
                    made = pipeline(
                        image, guidance_scale=3, num_inference_steps=steps, generator=generator
                    )
                    made.images[0].save(content := io.BytesIO(), "PNG")
                    write_atomically(file, content.getvalue())
                bar.update()
