"""The augmented views of an image, and the synthetic small-object shift."""

import math
import random
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from tta_lib.bank.recipe import ViewRecipe
from tta_lib.data.augmix import augmix

Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels
FirstView = Callable[[Image.Image, int], tuple[Image.Image, Box]]


def small_object(image: Image.Image, key: str = "") -> Image.Image:
    """The photo at 35% of its side, placed by `key` on a blurred enlargement of itself."""
    width, height = image.size
    middle = (width / 4, height / 4, 3 * width / 4, 3 * height / 4)
    scene = image.resize(image.size, Image.Resampling.BILINEAR, box=middle)
    scene = scene.filter(ImageFilter.GaussianBlur(min(width, height) / 12))
    size = (max(1, round(0.35 * width)), max(1, round(0.35 * height)))
    draw = random.Random(f"{key}:shift").random
    corner = (int(draw() * (width - size[0] + 1)), int(draw() * (height - size[1] + 1)))
    scene.paste(image.resize(size, Image.Resampling.BICUBIC), corner)
    return scene


def centre_view(image: Image.Image, size: int) -> tuple[Image.Image, Box]:
    """CLIP's preprocessing: a bicubic resize of the short side, then the central square."""
    width, height = image.size
    side = min(width, height)
    box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    if max(width, height) > 32 * side:
        # Enlarging the whole of a very thin image first could take gigabytes.
        return image.resize((size, size), Image.Resampling.BICUBIC, box=box), box
    scaled = image.resize((size * width // side, size * height // side), Image.Resampling.BICUBIC)
    left, top = round((scaled.width - size) / 2), round((scaled.height - size) / 2)
    return scaled.crop((left, top, left + size, top + size)), box


def random_box(width: int, height: int, min_area: float, generator: random.Random) -> Box:
    """A box distributed as torchvision's RandomResizedCrop draws them.

    torchvision draws from one global generator, which would tie a view to the order of work.
    Only `random()` is used here, as Python keeps its sequence the same in every version.
    """
    draw = generator.random
    for _ in range(10):
        area = width * height * (min_area + (1 - min_area) * draw())
        aspect = (4 / 3) ** (2 * draw() - 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(draw() * (width - across + 1)), int(draw() * (height - down + 1))
            return left, top, left + across, top + down
    across, down = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def plan_views(
    image: Image.Image, content_hash: str, recipe: ViewRecipe, size: int, first_view: FirstView
) -> tuple[Image.Image, Image.Image, np.ndarray]:
    """The image after any shift, its view 0, and every view's box (views, 4) in pixels."""
    key = f"{recipe.seed}:{content_hash}"
    if recipe.shift:
        image = small_object(image, key)
    first, box = first_view(image, size)
    boxes = [box]
    for index in range(1, recipe.views):
        generator = random.Random(f"{key}:{index}")
        left, top, right, bottom = random_box(*image.size, recipe.min_area, generator)
        is_mirrored = recipe.flip and generator.random() < 0.5
        boxes.append((right, top, left, bottom) if is_mirrored else (left, top, right, bottom))
    return image, first, np.array(boxes, dtype=np.float64)


def as_fractions(boxes: np.ndarray, image: Image.Image) -> np.ndarray:
    return (boxes / np.tile(image.size, 2)).astype(np.float32)


def make_views(
    image: Image.Image,
    content_hash: str,
    recipe: ViewRecipe,
    size: int = 224,
    first_view: FirstView = centre_view,
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels (views, size, size, 3) as uint8, and boxes (views, 4).

    A box is (left, top, right, bottom) in fractions of the image; left > right means mirrored.
    View i depends on the image's hash, the seed and i alone.
    """
    image, first, boxes = plan_views(image, content_hash, recipe, size, first_view)
    pixels = np.empty((recipe.views, size, size, 3), dtype=np.uint8)
    pixels[0] = np.asarray(first)
    for index, (left, top, right, bottom) in enumerate(boxes[1:].tolist(), 1):
        crop = image.crop((min(left, right), top, max(left, right), bottom))
        view = crop.resize((size, size), Image.Resampling.BILINEAR)
        view = ImageOps.mirror(view) if left > right else view
        key = f"{recipe.seed}:{content_hash}:{index}"
        pixels[index] = augmix(view, key) if recipe.augmix else np.asarray(view)
    return pixels, as_fractions(boxes, image)
