"""Fitting rta-plus's weights, once, on labelled views."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from tta_lib.methods.rta_plus import pooled

__all__: list[str] = []


@torch.enable_grad()
def fit_cue_weights(
    probabilities: Tensor, cues: Tensor, labels: Tensor, penalty: float = 1e-3
) -> Tensor:
    """The weights (8,) with which `pooled` is right most often on labelled images.

    The loss is a smooth, bounded stand-in for errors, so that hopeless images cannot steer it.
    """
    weights = cues.new_zeros(cues.shape[-1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        sharpened = 3 * (pooled(probabilities, cues, weights) + 1e-9).log()
        errors = 1 - torch.exp(-cross_entropy(sharpened, labels, reduction="none") / 2)
        value = 4 * errors.mean() + penalty * weights.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return weights.detach()
