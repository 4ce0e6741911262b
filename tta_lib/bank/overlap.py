"""Which images two banks have in common.

Content hashes say so exactly. A feature file has none, so there the centre views are compared,
by a sketch of a few numbers that keeps their distances.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
import torch

from tta_lib.bank.bank import Bank

SKETCH_SIZE = 16  # regressors store sketches, so neither this nor the signs below may change
_SAME_IMAGE = 0.05  # a distance that allows for another engine's rounding: a cosine of 0.999


@lru_cache(maxsize=64)
def sketches(bank: Bank) -> np.ndarray:
    """A fixed random projection of the centre views: (images, SKETCH_SIZE)."""
    dim = bank.text_features.shape[1]
    bits = np.frombuffer(hashlib.shake_128(b"sketch").digest(dim * SKETCH_SIZE), np.uint8) % 2
    signs = torch.tensor(2.0 * bits - 1).float().view(dim, SKETCH_SIZE) / SKETCH_SIZE**0.5
    return (bank.centres() @ signs).numpy()


def is_among(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Two sets of sketches -> a mask of those in the first that are also in the second."""
    from scipy.spatial import KDTree

    distances, _ = KDTree(theirs).query(ours, distance_upper_bound=_SAME_IMAGE)
    return np.isfinite(distances)


def shared_rows(bank: Bank, other: Bank) -> np.ndarray:
    """A mask of the images of `bank` that are found in `other` too."""
    if bank.hashes is not None and other.hashes is not None:
        known = set(other.hashes)
        return np.array([sha256 in known for sha256 in bank.hashes], dtype=bool)
    if not (bank.has_features and other.has_features):
        return np.isin(bank.feature_rows.ids(), other.feature_rows.ids())
    if bank.text_features.shape[1] != other.text_features.shape[1]:
        return np.zeros(len(bank), dtype=bool)
    return is_among(sketches(bank), sketches(other))


def can_tell(one: Bank, other: Bank) -> bool:
    """Whether `shared_rows` would find a shared image. Two models' features say nothing."""
    if one.hashes is not None and other.hashes is not None:
        return True
    if not (one.has_features and other.has_features):
        return False
    texts = [(b.text_features, b.base_text_features) for b in (one, other)]
    return one.backbone == other.backbone != "unnamed" or any(
        a is not None and b is not None and a.shape == b.shape and torch.allclose(a, b, atol=2e-3)
        for a, b in zip(*texts, strict=True)
    )


def is_same_dataset(one: Bank, other: Bank) -> bool:
    """Whether they are one benchmark, or most images of the smaller are in the larger."""
    if one.benchmark and other.benchmark:
        return one.benchmark == other.benchmark
    smaller, larger = sorted((one, other), key=len)
    return bool(shared_rows(smaller, larger).mean() > 0.5)


def image_groups(banks: Sequence[Bank]) -> list[int]:
    """A number for each bank, which is the same for banks that may share images.

    Where that cannot be told, banks with as many classes are taken to share them.
    """
    groups = list(range(len(banks)))
    for (i, one), (j, other) in combinations(enumerate(banks), 2):
        is_alike = len(one.class_names) == len(other.class_names)
        if (is_alike and not can_tell(one, other)) or shared_rows(one, other).any():
            groups = [groups[i] if group == groups[j] else group for group in groups]
    return groups
