"""Rounding a layer's weights so that its outputs change least.

The method is GPTQ's (Frantar et al., 2023), with Nagel et al.'s (2019) correction of the bias.
"""

import torch
from torch import Tensor
from torch.nn.functional import unfold

# Seven bits. With eight, x86's fast product overflows on a CPU without VNNI.
LEVELS = 64
_DAMPING = 0.05  # the covariance comes from few images
_BLOCK = 64


class PatchMoments:
    """The mean (inputs,) and covariance (inputs, inputs) of the patches that a filter meets."""

    def __init__(self, kernel: int) -> None:
        self.kernel, self.count = kernel, 0
        self.sums = self.products = torch.zeros(())

    def add(self, maps: Tensor) -> None:
        """Maps (batch, channels, height, width). About 14 by 14 patches of each are enough."""
        stride = max(1, maps.shape[2] // 14)
        patches = unfold(maps, self.kernel, 1, self.kernel // 2, stride).mT.flatten(0, 1)
        self.count += len(patches)
        self.sums, self.products = self.sums + patches.sum(0), self.products + patches.T @ patches

    @property
    def mean(self) -> Tensor:
        return self.sums / self.count

    @property
    def covariance(self) -> Tensor:
        return self.products / self.count - torch.outer(self.mean, self.mean)


def rounded_layer(
    weights: Tensor, bias: Tensor, mean: Tensor, covariance: Tensor
) -> tuple[Tensor, Tensor]:
    """Weights (outputs, inputs) on each row's own grid, and a bias that keeps the mean output.

    Inputs are rounded one by one, and those still to come make up for each one's error.
    """
    ridge = _DAMPING * covariance.diag().mean() + 1e-8
    lower = torch.linalg.cholesky(covariance + ridge * torch.eye(len(mean)))
    spread = torch.linalg.cholesky(torch.cholesky_inverse(lower))
    step = weights.abs().amax(dim=1).clamp_min(1e-12) / LEVELS
    exact = (weights.T / step).contiguous()
    levels, errors = exact.clone(), torch.zeros_like(exact)
    # A row's largest weight defines its grid, so it must not move.
    is_largest = exact.abs() > LEVELS - 0.01
    for start in range(0, len(levels), _BLOCK):
        levels[start : start + _BLOCK] -= spread[start : start + _BLOCK, :start] @ errors[:start]
        for i in range(start, min(start + _BLOCK, len(levels))):
            wanted = levels[i] - spread[i, start:i] @ errors[start:i]
            levels[i] = torch.where(is_largest[i], exact[i], wanted).round().clamp(-LEVELS, LEVELS)
            errors[i] = (wanted - levels[i]) / spread[i, i]
    rounded = (levels * step).T
    return rounded, bias + (weights - rounded) @ mean
