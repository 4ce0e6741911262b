"""RTA: Regression-based Test-Time Adaptation of Vision-Language Models.

Stage 1 (Algorithm 1, Appendix A) fits trees from an image's logits to its pseudo-label loss.
Stage 2 (Algorithm 2, Appendix B) is `ViewSelection`, with `RegressedLoss` as the selector.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Protocol

import torch
from torch import Tensor

from tta_lib.methods.base import cosine_logits, require
from tta_lib.methods.selection import pseudo_label_loss

if TYPE_CHECKING:
    from lightgbm import Booster


ROUNDS = 100
Inputs = Literal["logits", "log-probabilities", "probabilities", "sorted-logits"]


class Predictor(Protocol):
    def predict(self, rows: Any, /) -> Any: ...


def confident_rows(
    logits: Tensor, generator: torch.Generator, confidence: float = 0.8, at_most: int = 5000
) -> Tensor:
    """Appendix A, step 1. Logits (images, classes) -> indices of rows that are confident enough.

    If there are more than `at_most`, a random choice of them.
    """
    rows = (logits.softmax(dim=1).amax(dim=1) >= confidence).nonzero()[:, 0].cpu()
    return rows[torch.randperm(len(rows), generator=generator)[:at_most]].sort().values


def logit_bins(top_logits: Tensor, bins: int = 10) -> Tensor:
    """Appendix A, step 2. Each row's top logit (rows,) -> its bin (rows,), of equal widths."""
    low, high = top_logits.min(), top_logits.max()
    position = (top_logits - low) / (high - low).clamp_min(1e-12)
    return (position * bins).long().clamp_max(bins - 1)


def stratified_rows(
    top_logits: Tensor, generator: torch.Generator, budget: int = 1000, bins: int = 10
) -> Tensor:
    """Appendix A, step 3. (rows,) -> indices of at most `budget` rows, equally from each bin.

    The paper does not say what a short bin does; here it is topped up from the unused rows.
    """
    shuffled = torch.randperm(len(top_logits), generator=generator)
    bin_of = logit_bins(top_logits, bins).cpu()[shuffled]
    chosen = torch.cat([shuffled[bin_of == index][: budget // bins] for index in range(bins)])
    spare = shuffled[~torch.isin(shuffled, chosen)]
    return torch.cat([chosen, spare[: budget - len(chosen)]]).sort().values


def training_rows(
    logits: Tensor, confidence: float = 0.8, budget: int = 1000, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Appendix A. Logits (images, classes) -> the rows that pass the filter, and those sampled."""
    require(0 <= confidence <= 1, f"confidence must be from 0 to 1, not {confidence}")
    require(budget >= 1, f"the budget of rows must be at least 1, not {budget}")
    generator = torch.Generator().manual_seed(seed)
    confident = confident_rows(logits, generator, confidence, at_most=max(5000, budget))
    if len(confident) == 0:
        return confident, confident
    return confident, confident[stratified_rows(logits[confident].amax(dim=1), generator, budget)]


def regressor_inputs(logits: Tensor, reading: Inputs = "logits") -> Tensor:
    """Eq. 8 and three other readings of it. (rows, classes) -> the same.

    A tree splits on one column, so in raw logits it cannot see that a whole row has shifted.
    """
    if reading == "sorted-logits":
        return logits.sort(dim=-1, descending=True).values
    if reading == "probabilities":
        return logits.softmax(dim=-1)
    return logits.log_softmax(dim=-1) if reading == "log-probabilities" else logits


def fit_trees(
    logits: Tensor,
    losses: Tensor | None = None,
    on_round: Callable[[], object] = lambda: None,
    **changes: Any,
) -> "Booster":
    """Eqs. 5 to 7: fit logits (rows, classes) to losses (rows,), by default those of Eq. 4.

    The equations describe one tree. Section 5.1 boosts 100 of them, each on the residuals of
    those before; `num_iterations=1, learning_rate=1` gives the single tree.
    """
    import lightgbm

    losses = pseudo_label_loss(logits) if losses is None else losses
    settings = {
        "objective": "l2",  # Eq. 7
        "num_iterations": ROUNDS,
        "max_depth": 5,
        "num_leaves": 16,
        "learning_rate": 0.01,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,  # on macOS, LightGBM's OpenMP runtime clashes with torch's
        "verbosity": -1,
    }
    rows = lightgbm.Dataset(logits.cpu().numpy(), losses.cpu().numpy())
    return lightgbm.train(settings | changes, rows, callbacks=[lambda _: on_round()])


class RegressedLoss:
    """Eq. 9, as a selector: views (views, dim) -> predicted losses (views,).

    Appendix B: the regressor reads the logits of the base classes that it was trained on.
    The task's own logits, which make the prediction, play no part in the ranking.
    """

    def __init__(
        self,
        regressor: Predictor,
        base_text_features: Tensor,
        logit_scale: float,
        reading: Inputs = "logits",
    ) -> None:
        self.regressor, self.reading = regressor, reading
        self.base_text_features = base_text_features
        self.logit_scale = logit_scale

    def base_logits(self, views: Tensor) -> Tensor:
        """Eq. 8. (views, dim) -> (views, base classes)."""
        return cosine_logits(views, self.base_text_features.to(views), self.logit_scale)

    def inputs(self, views: Tensor) -> Tensor:
        """What the regressor reads: (views, dim) -> (views, anything). In the paper, Eq. 8."""
        return regressor_inputs(self.base_logits(views), self.reading)

    def fit(self, features: Tensor) -> None:
        """Algorithm 1 on centre views (images, dim), for a regressor with scikit-learn's `fit`."""
        features = features[training_rows(self.base_logits(features))[1]]
        require(len(features) > 1, "too few regression images are confident enough to train on")
        losses = pseudo_label_loss(self.base_logits(features))
        regressor: Any = self.regressor
        regressor.fit(self.inputs(features).cpu().numpy(), losses.cpu().numpy())

    def __call__(self, views: Tensor, logits: Tensor, boxes: Tensor | None) -> Tensor:
        return torch.as_tensor(self.regressor.predict(self.inputs(views).cpu().numpy())).to(views)
