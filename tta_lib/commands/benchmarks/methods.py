"""Comparing several methods, against the least work that any of them needs."""

from functools import partial

import torch

from tta_lib import load_bank
from tta_lib.commands.benchmarks.timing import Row, cost, speed_up, take_turns
from tta_lib.evaluate import compare
from tta_lib.methods.base import cosine_logits
from tta_lib.methods.selection import entropy

METHODS = ["entropy", "max-prob", "random", "all-views", "ceiling", "zero", "rta-plus"]


def method_rows(device: torch.device, repeats: int, images: int = 640) -> list[Row]:
    bank = load_bank("sample:clip-flickr")
    bank = bank.take([row % len(bank) for row in range(images)])
    features, text = bank.take().features.to(device), bank.text_features.to(device)

    def bare(size: int) -> torch.Tensor:
        logits = (cosine_logits(block, text, bank.logit_scale) for block in features.split(size))
        return torch.cat([entropy(each) for each in logits]).cpu()

    run = partial(compare, bank, METHODS, device=str(device))
    passes = {str(size): partial(bare, size) for size in (8, 64)}
    contenders = passes | {"blocks": run, "steps": partial(run, in_blocks=False)}
    timings = take_turns("methods", contenders, repeats)
    blocks, steps = timings["blocks"], timings["steps"]
    fastest = min((timings[size] for size in passes), key=lambda each: each.seconds.sum())
    same = sum(
        int((blocks.result.outcomes[name].predicted == steps.result.outcomes[name].predicted).sum())
        for name in METHODS
    )
    on, work = f"{bank.backbone}, {bank.name}", f"{len(METHODS)} methods, against"
    check = f"{same} of {len(METHODS) * images} answers the same"
    return [
        speed_up(f"{work} one image at a time", on, steps, blocks, images, check),
        cost(f"{work} one bare pass", on, fastest, blocks, images),
    ]
