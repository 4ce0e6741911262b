"""An image's random views, cut where the model runs. `data/views.py` is the definition.

A crop, a resize and a mirror are all linear, and each acts on rows and on columns apart. So a
view is `down @ image @ across.T`, and all of an image's views are two matrix products.
"""

import torch
from torch import Tensor

_MOST_VALUES = 2**26  # in the product between the two, so that a huge photo is cut in parts


def _filters(edges: Tensor, length: int, size: int) -> Tensor:
    """Pillow's bilinear resize of a crop, along one axis.

    Edges (views, 2), which descend in a mirrored view -> (views, size, length).
    """
    first, last = edges[:, :1, None], edges[:, 1:, None]
    sources = torch.arange(length, device=edges.device) + 0.5
    shares = (torch.arange(size, device=edges.device)[:, None] + 0.5) / size
    radius = ((last - first).abs() / size).clamp_min(1)  # wider when shrinking: antialiasing
    # The crop comes first, so a pixel outside it is put out of every filter's reach.
    sources = torch.where((sources - first) * (last - sources) > 0, sources, torch.inf)
    tents = (radius - (sources - first.lerp(last, shares)).abs_()).clamp_min_(0)
    return tents.div_(tents.sum(dim=2, keepdim=True))


def crops(image: Tensor, boxes: Tensor, size: int, precision: torch.dtype) -> Tensor:
    """uint8 (height, width, 3) and boxes in pixels (views, 4) -> uint8 (views, size, size, 3)."""
    height, width = image.shape[:2]
    # Centred on 0, float16 keeps a sixteenth of a level.
    planes = (image.permute(0, 2, 1).to(precision) - 128).reshape(height, 3 * width)
    parts = []
    for part in boxes.split(max(1, _MOST_VALUES // (3 * size * max(height, width)))):
        down = _filters(part[:, 1::2], height, size).to(precision)
        across = _filters(part[:, 0::2], width, size).to(precision)
        parts.append((down @ planes).view(len(part), 3 * size, width) @ across.mT)
    views = torch.cat(parts).view(len(boxes), size, 3, size).mT
    return views.round().add_(128).clamp_(0, 255).to(torch.uint8)
