"""Prompt templates: the basic one, OpenAI's two ensembles, or a user's file."""

import os
import re
import runpy
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from tta_lib.data.lines import read_lines, tidy_name
from tta_lib.support.errors import TTAError

BASIC_TEMPLATE = "a photo of a {}."
MAX_TEMPLATES = 1000
# Other projects' marks for the class's name.
_SLOT = re.compile(r"\{(|0|c|class|classname|class_name|label|name)\}", re.IGNORECASE)
PROMPT_SETS = ("basic", "ensemble-7", "ensemble-80")
# What TDA, DOTA and DPE use on each benchmark. Any other has ensemble-7.
_OWN_TEMPLATES = {
    "ImageNet-R": "ensemble-80",
    "ImageNet-Sketch": "ensemble-80",
    "Pets": "a photo of a {}, a type of pet.",
    "Flowers": "a photo of a {}, a type of flower.",
    "Aircraft": "a photo of a {}, a type of aircraft.",
    "Food101": "a photo of {}, a type of food.",
    "DTD": "{} texture.",
    "EuroSAT": "a centered satellite photo of {}.",
    "UCF101": "a photo of a person doing {}.",
}


@cache
def open_clip_lists() -> dict[str, Any]:
    """Its templates and ImageNet's names. Importing open_clip for them would take seconds."""
    file = distribution("open_clip_torch").locate_file("open_clip/zero_shot_metadata.py")
    return runpy.run_path(str(file))


def benchmark_templates(benchmark: str) -> list[str]:
    own = _OWN_TEMPLATES.get(benchmark, "ensemble-7")
    return load_templates(own) if own in PROMPT_SETS else [own]


def load_templates(prompts: str | Path) -> list[str]:
    """The templates of a named set or of a file that has one on each line, or just one."""
    name = str(prompts)
    if name == "basic":
        return [BASIC_TEMPLATE]
    if name in PROMPT_SETS:
        chosen = f"{'SIMPLE' if name == 'ensemble-7' else 'OPENAI'}_IMAGENET_TEMPLATES"
        return [template("{}") for template in open_clip_lists()[chosen]]
    if os.path.isfile(path := os.path.expanduser(name)):  # noqa: PTH111, PTH113
        return checked_templates(read_lines(Path(path), most_mb=1), name)
    if not _SLOT.search(name):
        raise TTAError(
            f"Unknown prompts {name[:200]!r}. Choose from: {', '.join(PROMPT_SETS)}, or give a "
            f"template such as {BASIC_TEMPLATE!r}, or a file with one on each line."
        )
    return checked_templates([name], "The prompts")


def checked_templates(templates: Sequence[object], source: object) -> list[str]:
    """Each with {} where the class's name goes."""
    if not 1 <= len(templates) <= MAX_TEMPLATES:
        raise TTAError(
            f"{source} has {len(templates):,} templates; the limit is {MAX_TEMPLATES:,}."
        )
    for template in templates:
        if not (isinstance(template, str) and _SLOT.search(template)):
            raise TTAError(
                f"{source}: the template {template!r:.200} has no {{}} for the class name. "
                f"Write it like {BASIC_TEMPLATE!r}"
            )
    return [with_plain_slots(tidy_name(str(template))) for template in templates]


def with_plain_slots(text: str) -> str:
    return _SLOT.sub("{}", text)


def fill_template(template: str, class_name: str) -> str:
    return template.replace("{}", class_name.replace("_", " "))
