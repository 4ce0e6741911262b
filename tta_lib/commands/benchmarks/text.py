"""CLIP's text tower without its padding, against open_clip's own call."""

from dataclasses import replace
from functools import partial

import open_clip
import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.commands.benchmarks.models import random_clip
from tta_lib.commands.benchmarks.timing import Row, speed_up, take_turns
from tta_lib.data import imagenet_names, load_templates
from tta_lib.data.prompts import fill_template


def text_row(device: torch.device, repeats: int, classes: int = 10) -> Row:
    model, clip = random_clip("ViT-B/16", device)
    model = replace(model, text_tower=partial(model.text_tower))  # which passes the cache by
    names, templates = imagenet_names()[::100][:classes], load_templates("ensemble-80")

    @torch.no_grad()
    def padded() -> Tensor:
        batches = (open_clip.tokenize([fill_template(t, n) for t in templates]) for n in names)
        means = [clip.encode_text(tokens.to(device), normalize=True).mean(0) for tokens in batches]
        return normalize(torch.stack(means)).cpu()

    contenders = {"padded": padded, "ours": lambda: model.encode_classes(names, templates)}
    baseline, ours = take_turns("text", contenders, repeats).values()
    check = f"features differ by at most {(baseline.result - ours.result).abs().max():.0e}"
    return speed_up(f"text, {len(names)} classes x 80", model.name, baseline, ours, 1, check)
