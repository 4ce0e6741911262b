"""SURE's patched graph, against rebuilding it at every step."""

from functools import partial

import torch

from tta_lib.bench.timing import Row, speed_up, take_turns
from tta_lib.encode import load_bank
from tta_lib.evaluate.runner import take_step
from tta_lib.methods import sure_graph
from tta_lib.methods.sure import Graph, Sure
from tta_lib.methods.sure_fast import IncrementalSure

__all__: list[str] = []


class DenseSure(Sure):
    """A fairer baseline than the lesson's form: `topk` in place of a sort, on every thread."""

    heavy = True

    def graph(self) -> Graph:
        similarity, reliability = sure_graph.similarity(self.prototypes), self.reliabilities()
        weights = sure_graph.weights(similarity, reliability)
        heaviest = weights.topk(self.k, dim=1).indices
        neighbours = torch.zeros_like(weights, dtype=torch.bool).scatter_(1, heaviest, True)
        adjacency = sure_graph.adjacency(weights, neighbours)
        return Graph(similarity, reliability, weights, neighbours, adjacency)


def sure_row(device: torch.device, repeats: int, steps: int = 500) -> Row:
    bank = load_bank("sample:regression").subset(steps)
    images, text = bank.features[:].to(device), bank.text_features.to(device)

    def stream(kind: type[Sure]) -> list[int]:
        method = kind(text, bank.logit_scale, threshold=0)  # so that every step updates
        return [int(take_step(method, views, None).argmax()) for views in images]

    contenders = {"dense": partial(stream, DenseSure), "ours": partial(stream, IncrementalSure)}
    baseline, ours = take_turns("sure", contenders, repeats).values()
    same = sum(a == b for a, b in zip(baseline.result, ours.result, strict=True))
    work, on = f"SURE step, {len(text)} classes", f"{bank.backbone}, {bank.name}"
    return speed_up(work, on, baseline, ours, steps, f"{same} of {steps} predictions the same")
