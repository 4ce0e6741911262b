"""Prompt templates: the basic one, OpenAI's two ensembles, or a user's file."""

from pathlib import Path

from tta_lib.data.lines import read_lines
from tta_lib.support.errors import TTAError

BASIC_TEMPLATE = "a photo of a {}."
MAX_TEMPLATES = 1000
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


def benchmark_templates(benchmark: str) -> list[str]:
    own = _OWN_TEMPLATES.get(benchmark, "ensemble-7")
    return load_templates(own) if own in PROMPT_SETS else [own]


def load_templates(prompts: str | Path) -> list[str]:
    """The templates of a named set, or of a file that has one on each line."""
    name = str(prompts)
    if name == "basic":
        return [BASIC_TEMPLATE]
    if name in PROMPT_SETS:
        from open_clip import OPENAI_IMAGENET_TEMPLATES, SIMPLE_IMAGENET_TEMPLATES

        chosen = SIMPLE_IMAGENET_TEMPLATES if name == "ensemble-7" else OPENAI_IMAGENET_TEMPLATES
        return [template("{}") for template in chosen]
    if not Path(name).is_file():
        raise TTAError(
            f"Unknown prompts {name!r}. Choose from: {', '.join(PROMPT_SETS)}, "
            "or give a file with one template on each line."
        )
    templates = read_lines(Path(name), most_mb=1)
    if len(templates) > MAX_TEMPLATES:
        raise TTAError(f"{name} has {len(templates):,} templates; the limit is {MAX_TEMPLATES:,}.")
    for template in templates:
        if "{}" not in template:
            raise TTAError(
                f"{name}: the template {template!r} has no {{}} for the class name. "
                f"Write it like {BASIC_TEMPLATE!r}"
            )
    return templates


def fill_template(template: str, class_name: str) -> str:
    return template.replace("{}", class_name.replace("_", " "))
