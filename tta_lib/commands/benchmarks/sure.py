"""SURE's patched graph against rebuilding it at every step, and sure-plus as classes grow."""

from functools import partial

import torch
from torch.nn.functional import normalize

from tta_lib import load_bank
from tta_lib.commands.benchmarks.timing import Row, cost, speed_up, take_turns
from tta_lib.methods import sure_graph
from tta_lib.methods.ours.sure_plus import SurePlus
from tta_lib.methods.sure import Graph, Sure
from tta_lib.methods.sure_fast import IncrementalSure
from tta_lib.support.runtime import threads


class DenseSure(Sure):
    """A fairer baseline than the lesson's form: `topk` in place of a sort."""

    def graph(self) -> Graph:
        similarity, reliability = sure_graph.similarity(self.prototypes), self.reliabilities()
        weights = sure_graph.weights(similarity, reliability)
        heaviest = weights.topk(self.k, dim=1).indices
        neighbours = torch.zeros_like(weights, dtype=torch.bool).scatter_(1, heaviest, True)
        adjacency = sure_graph.adjacency(weights, neighbours)
        return Graph(similarity, reliability, weights, neighbours, adjacency)


def sure_rows(device: torch.device, repeats: int, steps: int = 500) -> list[Row]:
    """Ours gains nothing from threads and the baseline does, so that runs both ways."""
    bank = load_bank("sample:clip-regression").subset(steps)
    images, text = bank.features.to(device), bank.text_features.to(device)

    def stream(kind: type[Sure], thread_count: int) -> list[str]:
        method = kind(text, bank.logit_scale, threshold=0)  # so that every step updates
        # By name: ImageNet has two identical prompts, and `topk` breaks their tie as it likes.
        with threads(thread_count):
            return [bank.class_names[int(method.step(views).argmax())] for views in images]

    counts = sorted({1, torch.get_num_threads()})
    contenders = {f"dense on {n} thread(s)": partial(stream, DenseSure, n) for n in counts}
    timings = take_turns(
        "sure", contenders | {"ours": partial(stream, IncrementalSure, 1)}, repeats
    )
    ours, rows = timings.pop("ours"), []
    for name, baseline in timings.items():
        same = sum(a == b for a, b in zip(baseline.result, ours.result, strict=True))
        work, on = f"SURE step, {len(text)} classes, {name}", f"{bank.backbone}, {bank.name}"
        rows.append(
            speed_up(work, on, baseline, ours, steps, f"{same} of {steps} answers the same")
        )
    return rows


def refit_row(device: torch.device, repeats: int, classes: int = 2000, images: int = 4096) -> Row:
    """sure-plus's refit with a full memory, at ten times the classes."""
    generator = torch.Generator().manual_seed(0)
    text = normalize(torch.randn(10 * classes, 512, generator=generator)).to(device)
    noise = normalize(torch.randn(images, 512, generator=generator)).to(device)

    def refit(count: int) -> torch.Tensor:
        features = normalize(text[torch.arange(images) % count] + 3 * noise)
        return SurePlus(text[:count]).refit(features).prototypes.cpu()

    contenders = {str(count): partial(refit, count) for count in (classes, 10 * classes)}
    few, many = take_turns("sure-plus", contenders, repeats).values()
    work = f"sure-plus's refit at {10 * classes:,} classes, against {classes:,}"
    return cost(work, f"{images:,} synthetic features", few, many, 1)
