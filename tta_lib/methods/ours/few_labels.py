"""few-labels: a person's labels correct collection's answers, and it chooses which to ask for.

It is given labels, so it is not in the registry, whose methods are compared without any.
N is the number of images and C the number of classes. The equations are lesson 08's.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from tta_lib.methods.ours import relabelling
from tta_lib.methods.ours.collection import Collection

NEIGHBOURS = 5
STOPS = 4.0  # a label spreads for about a class's number of images, divided by this, in steps
GRAPH_SHARE = 0.7  # of the kernel; the rest is the cosine
NOISE = 0.2  # the variance of a label's error, which keeps a wrong one from being copied whole
WEIGHT = 12.0  # in logits, of an error and of a change in the prototypes
CAUTION = 0.65  # the share of that weight that is lost if every label is a correction
UNANIMITY = 7.0  # how alike all images become if the labels agree and cover them
ROUNDS, DAMPING = 4, 0.35
LEAST_DOUBT = 0.2  # since an answer can be sure and wrong
LEAST_PROBABILITY = 5e-5  # or labels could not reach a class that the text rules out
NONE_OF_THESE = -5.0  # the log probability of that answer, before any label speaks for it
MOST_JOINED = 4096  # known images in the graph, and others: its time is cubic in their number


def nearest(cosines: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 1. Cosines (N, M) -> the weights and the places (N, NEIGHBOURS) of the largest."""
    best, places = cosines.topk(min(NEIGHBOURS, cosines.shape[1]))
    return best.clamp_min(0) ** 3, places


def kernel(centred: Tensor, points: Tensor, reach: float) -> Tensor:
    """Eqs. 1 and 2. How far one image's error is another's (N, N).

    Both are unit (N, dim). The `points` are whitened too, which finds worse neighbours.
    """
    graph = (centred @ centred.T).fill_diagonal_(0)
    weights, places = nearest(graph)
    graph = graph.zero_().scatter_(1, places, weights)
    graph = graph + graph.T
    scale = graph.sum(dim=1).clamp_min(1e-9).rsqrt()
    graph = graph.mul_(-reach * scale).mul_(scale[:, None]).fill_diagonal_(1)
    walks = torch.cholesky_inverse(torch.linalg.cholesky(graph))
    scale = walks.diagonal().rsqrt()
    return (points @ points.T).lerp_(walks.mul_(scale).mul_(scale[:, None]), GRAPH_SHARE)


def influence(alike: Tensor, known: Tensor, common: float = 0) -> Tensor:
    """Eq. 3. The kernel (N, N) and L of its rows -> the share (N, L) of each one's error.

    `common` is added to the kernel, so that all images are that much alike.
    """
    rows = alike[known] + common
    return torch.linalg.solve(rows[:, known] + NOISE * torch.eye(len(known)).to(rows), rows).T


def unanimity(alike: Tensor, known: Tensor, truth: Tensor) -> float:
    """Eq. 5. How far one-hot labels (L, C) speak for every image: they agree, and cover the set."""
    count = len(truth)
    agreement = (float(truth.sum(dim=0).square().sum()) - count) / max(1, count * (count - 1))
    coverage = float(torch.linalg.vecdot(influence(alike, known), alike[known].T).mean())
    return min(1, UNANIMITY * agreement * coverage**2)


def corrected(
    start: Tensor, points: Tensor, alike: Tensor, known: Tensor, truth: Tensor, classes: int
) -> Tensor:
    """Eqs. 3 to 5. Logits (N, C), and the one-hot `truth` (L, C) of `known` rows -> (N, C).

    A column beyond the `classes` is "none of these". It has no prototype, as anything can be that.
    """
    common = unanimity(alike, known, truth)
    shares = influence(alike, known, common)
    answers = start[known, :classes].argmax(dim=1, keepdim=True)
    # Someone who only corrects picks out our mistakes, whose look-alikes are mostly right.
    wrong = float(truth[:, :classes].sum() - truth.gather(1, answers).sum()) / len(known)
    weight = WEIGHT * max(1 - CAUTION * wrong**8, common)

    def evidence(labels: Tensor) -> Tensor:
        own = labels[:, :classes]
        cosines = relabelling.held_out_affinities(points, own, own.T @ points, DAMPING)
        return pad(cosines, (0, labels.shape[1] - classes))

    def with_errors(scores: Tensor) -> Tensor:
        return scores + weight * shares @ (truth - scores[known].softmax(dim=1))

    before, scores = evidence(start.softmax(dim=1)), with_errors(start)
    for _ in range(ROUNDS):
        labels = scores.softmax(dim=1).index_copy(0, known, truth)
        # In a set of one class, centring leaves the prototypes nothing but noise.
        scores = with_errors(start + weight * (1 - common) * (evidence(labels) - before))
    return scores


def most_telling(unexplained: Tensor, doubt: Tensor, count: int) -> list[int]:
    """Eq. 6. The kernel that is left (N, N), which this uses up, and the doubts (N,) -> rows.

    A row of no doubt is never chosen.
    """
    chosen: list[int] = []
    relief, is_shut = unexplained.square() @ doubt, doubt == 0
    for _ in range(min(count, int((~is_shut).sum()))):
        variance = unexplained.diagonal() + NOISE
        chosen.append(row := int((relief / variance).masked_fill(is_shut, -torch.inf).argmax()))
        told, is_shut[row] = unexplained[row] / variance[row].sqrt(), True
        # The change in `relief`, which is quicker than squaring the matrix again.
        relief += told * (told * (told.square() @ doubt) - 2 * unexplained @ (doubt * told))
        unexplained.addr_(told, told, alpha=-1)
    return chosen


class FewLabels:
    """One set of images, through any number of rounds.

    `known` maps an image's row to its class, or to C for "none of these".
    """

    def __init__(self, collection: Collection, features: Tensor) -> None:
        """Unit features (N, dim)."""
        self.start = collection.score_set(features).log_softmax(dim=1)
        self._drawn = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))
        some = features[self._drawn[:MOST_JOINED]]
        text, logits = collection.text_features, collection.logits(some)
        placed = relabelling.placed(some, text, logits, collection.reach, collection.shrinkage)
        self.centred = normalize(features - features.mean(dim=0))
        self.points = placed.space.points(features)
        classes = float(torch.special.entr(self.start.exp().mean(dim=0)).sum().exp())
        self.reach = len(some) / (len(some) + STOPS * classes)
        self._last = self._drawn[:0], features[:0]

    def _joined(self, known: Mapping[int, int]) -> tuple[Tensor, Tensor, Tensor]:
        """The rows that are in the graph, their kernel, and the known images' places in it."""
        is_known = torch.isin(self._drawn, torch.tensor(list(known), dtype=torch.long))
        # While the known images are those that were asked about, the graph stays the same.
        room = max(int((~is_known[:MOST_JOINED]).sum()), MOST_JOINED // 2)
        given, others = self._drawn[is_known][:MOST_JOINED], self._drawn[~is_known][:room]
        rows = torch.cat([given, others]).sort().values
        if not rows.equal(self._last[0]):
            self._last = rows, kernel(self.centred[rows], self.points[rows], self.reach)
        return *self._last, torch.searchsorted(rows, given).to(self.points.device)

    def probabilities(self, known: Mapping[int, int]) -> Tensor:
        """(N, C), or (N, C + 1) once an image is known to be of no class."""
        start, classes = self.start, self.start.shape[1]
        if not known:
            return start.exp()
        start = (start.exp() + LEAST_PROBABILITY).log()
        if classes in known.values():
            start = pad(start, (0, 1), value=NONE_OF_THESE)
        rows, alike, places = self._joined(known)
        labels = torch.tensor([known[row] for row in rows[places.cpu()].tolist()])
        truth, centred = one_hot(labels, start.shape[1]).to(start), self.centred[rows]
        change = (
            corrected(start[rows], self.points[rows], alike, places, truth, classes) - start[rows]
        )

        scores = start.index_add(0, rows.to(start.device), change)
        # An image outside the graph changes as its nearest inside do.
        for rest in self._drawn[~torch.isin(self._drawn, rows)].split(1024):
            weights, near = nearest(self.centred[rest] @ centred.T)
            scores[rest] += torch.einsum("nk,nkc->nc", normalize(weights, p=1), change[near])
        found = scores.softmax(dim=1)
        found[list(known)] = one_hot(torch.tensor([*known.values()]), start.shape[1]).to(found)
        return found

    def ask(self, known: Mapping[int, int], probabilities: Tensor, count: int) -> list[int]:
        """The rows whose labels would help most, the best first."""
        rows, alike, places = self._joined(known)
        doubt = (1 + LEAST_DOUBT - probabilities[rows].amax(dim=1)).index_fill(0, places, 0)
        unexplained = torch.addmm(alike, influence(alike, places), alike[places], alpha=-1)
        return rows[most_telling(unexplained, doubt, count)].tolist()
