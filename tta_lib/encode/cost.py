"""Rough costs of encoding, for planning. They are never reported as measurements."""

# Seconds for one view on two CPU cores, and the width of an embedding.
_COSTS = {
    "pocket-rn18": (0.023, 512),
    "pocket-rn50": (0.06, 2048),
    "pocket-vit-b16": (0.27, 768),
    "RN50": (0.1, 1024),
    "siglip": (0.27, 768),
}
_VIT_B16 = (0.27, 512)  # also assumed for any other model
# What we assume that one data-centre GPU does in a second. docs/gpu.md says why.
GPU_RATES = {"views": 4000, "files": 1000, "float32 views": 400, "prompts": 15_000, "steps": 700}


def encoding_seconds(backbone: str, views: int) -> float:
    return views * _COSTS.get(backbone, _VIT_B16)[0]


def bank_bytes(backbone: str, views: int) -> int:
    dim = _COSTS.get(backbone, _VIT_B16)[1]
    return views * (2 * dim + 16) + 2 * 1000 * dim


def describe_cost(seconds: float, size: int) -> str:
    time = f"{seconds / 3600:.1f} h" if seconds > 7200 else f"{max(1, round(seconds / 60))} min"
    disk = f"{size / 1e9:.1f} GB" if size > 1e9 else f"{max(1, round(size / 1e6))} MB"
    return f"about {time} on two CPU cores (less on a GPU), and {disk} of disk"
