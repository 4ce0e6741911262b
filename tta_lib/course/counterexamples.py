"""The "break it" exercises. Each function says what is wrong with an attempt, or returns None."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.evaluate.metrics import calibration_error
from tta_lib.methods import Method, Selector, sure_graph
from tta_lib.methods.ceiling import label_loss
from tta_lib.methods.ours import few_labels
from tta_lib.methods.rta import Predictor
from tta_lib.methods.selection import entropy, keep_lowest, pseudo_label_loss


def _numbers(answer: Any, *shape: int) -> Tensor:
    values = torch.as_tensor(answer).float()
    if values.shape != shape or not values.isfinite().all():
        raise ValueError(f"it needs finite numbers of shape {shape}, and has {tuple(values.shape)}")
    return values


def _winner(scores: Tensor) -> int | None:
    """None for a tie, which would let an answer pass by the order of the classes."""
    best = scores.topk(2)
    return int(best.indices[0]) if best.values[0] - best.values[1] > 1e-6 else None


def long_prototype(answer: Any, image: Tensor) -> str | None:
    prototypes = _numbers(answer, 2, 2)
    cosines = normalize(prototypes) @ normalize(image, dim=0)
    if cosines[0] < 0.9999:
        return f"Class 0 should point exactly at the image, and its cosine is {cosines[0]:.3f}."
    if _winner(cosines) != 0:
        return "Class 1 should point elsewhere, so that it is really wrong."
    if _winner(prototypes @ image) != 1:
        return "Class 0 still has the larger dot product. What does a cosine ignore?"
    return None


def oracle_from_nothing(answer: Any) -> str | None:
    logits = _numbers(answer, 4, 3)
    if (right := (logits[:, 0] >= logits.amax(dim=1)).nonzero()).numel():
        return f"Class 0 is on top in view {int(right[0])}. It must lose in every view."
    if _winner(logits[keep_lowest(label_loss(logits, 0), 0.5)].mean(dim=0)) != 0:
        return "The ceiling does not answer 0. Must the kept views lose to the same rival?"
    if _winner(logits[keep_lowest(entropy(logits), 0.5)].mean(dim=0)) == 0:
        return "Entropy selection answers 0 as well. Give it two other views to prefer."
    return None


def fooled_tree(answer: Any, tree: Predictor) -> str | None:
    logits = _numbers(answer, 2, 2)
    if _winner(pseudo_label_loss(logits)) != 1:
        return "The first view should be the surer one, with the lower pseudo-label loss."
    if _winner(torch.as_tensor(tree.predict(logits.numpy()))) != 0:
        return "The tree does not prefer the second view. Which of the two logits does it read?"
    return None


def worst_selector(selector: Selector) -> str | None:
    generator = torch.Generator().manual_seed(0)
    logits = 3 * torch.randn(200, 10, generator=generator)
    views, boxes = (torch.rand(200, width, generator=generator) for width in (8, 4))
    costs = _numbers(selector(views, logits, boxes), 200)
    kept = entropy(logits)[keep_lowest(costs)]
    if kept.max() < entropy(logits).median():
        return "That keeps the surest views. The lowest cost is kept, so turn the ranking round."
    if kept.min() <= entropy(logits).median():
        return "Some of the kept views are fairly sure. Rank them by how doubtful their logits are."
    return None


def outvoted(answer: Any) -> str | None:
    logits = _numbers(answer, 3, 2)
    if sum(_winner(view) == 0 for view in logits) < 2:
        return "Class 0 should win at least two of the three views outright."
    if _winner(logits.mean(dim=0)) != 1:
        return "The mean of the logits does not choose class 1. How loud can a single view be?"
    return None


def overturned(answer: Any, adjacency: Tensor, neighbours: Tensor) -> str | None:
    p = _numbers(answer, len(adjacency))
    if p.min() < 0 or abs(p.sum() - 1) > 1e-4:
        return "Probabilities are 0 or more, and sum to one."
    if _winner(p) is None:
        return "Give one class the highest probability, with no tie."
    if _winner(sure_graph.combine(p, sure_graph.propagate(p, adjacency, neighbours))) in (
        _winner(p),
        None,
    ):
        return "The same class wins after the graph. Which class hears nothing from the others?"
    return None


def calibrated_but_useless(answer: Any, correct: Tensor) -> str | None:
    confidence = _numbers(answer, len(correct))
    if confidence.min() < 0.2 - 1e-6 or confidence.max() > 1:
        return "With five classes, the top probability is from 0.2 to 1."
    if confidence[correct].min() > confidence[~correct].max():
        return "Those confidences reveal which answers are right, so they are useful. Hide that."
    if (error := calibration_error(confidence, correct).value) > 1:
        return f"The ECE is {error:.1f}%. In each bin, confidence has to equal accuracy."
    return None


def borrowed_gain(answer: Any) -> str | None:
    baseline, prompted, method = accuracies = _numbers(answer, 3)
    if accuracies.min() < 0 or accuracies.max() > 100:
        return "An accuracy is from 0 to 100."
    if method - baseline < 3:
        return f"The printed gain is {method - baseline:g}. It should be at least 3."
    if method >= prompted:
        return "The method does no harm here. Which of the three should be the highest?"
    return None


def hasty_answer(answer: Any, hasty: Method, patient: Method) -> str | None:
    views = _numbers(answer, 9, 2)
    hasty.reset()
    early = _winner(hasty.step(views))
    if hasty.views_used > 1:
        return f"adaptive read {hasty.views_used} views. The first must be sure enough to stop it."
    if _winner(patient.step(views)) in (early, None):
        return "All nine views give the same answer. A centre that is very sure outweighs the rest."
    return None


def harmful_label(answer: Any, probabilities: Tensor) -> str | None:
    points = normalize(_numbers(answer, 3, 2))
    if not points.any(dim=1).all():
        return "A point needs a direction, so none may be (0, 0)."
    share = few_labels.influence(few_labels.kernel(points, points, 0.5), torch.tensor([0]))[1, 0]
    error = torch.tensor([0, 1]) - probabilities[0]
    if _winner(probabilities[1].log() + few_labels.WEIGHT * share * error) != 1:
        return f"Image 1 stays right: it gets only {share:.2f} of the error. What raises its share?"
    return None


COUNTEREXAMPLES: dict[str, Callable[..., str | None]] = {
    "long prototype": long_prototype,
    "oracle from nothing": oracle_from_nothing,
    "fooled tree": fooled_tree,
    "worst selector": worst_selector,
    "outvoted": outvoted,
    "overturned": overturned,
    "calibrated but useless": calibrated_but_useless,
    "borrowed gain": borrowed_gain,
    "hasty answer": hasty_answer,
    "harmful label": harmful_label,
}
