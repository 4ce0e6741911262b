"""Every command's arguments. This loads no heavy library, so that --help is instant."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from tta_lib import __version__
from tta_lib.support.errors import TTAError


def _flag(name: str, metavar: str | None, text: str, **details: Any) -> tuple[str, dict[str, Any]]:
    if details.get("action") == "append":
        text, details = f"{text}; repeatable", details | {"default": []}
    elif details.get("default") is not None:
        text += " (default: %(default)s)"
    return name, {"help": text, **({"metavar": metavar} if metavar else {}), **details}


def _whole(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= (value := int(text)) <= high:
            raise argparse.ArgumentTypeError(f"it must be from {low} to {high:,}, not {text[:30]}")
        return value

    return number


_BACKBONES = "ViT-B/16, RN50, siglip, transformers' hf:ORG/REPO, open_clip's MODEL:TAG or hf-hub:ORG/REPO, a folder from either, or pocket-rn18, pocket-rn50 or pocket-vit-b16"  # noqa: E501
_PROMPT_SETS = (
    "basic, ensemble-7, ensemble-80, a template, or a file: templates, JSON descriptions or CoOp's"
)

_BANK = _flag(
    "bank", "BANK", "a bank's folder, an .npz or .pt, a Tip-Adapter cache, or sample:NAME"
)
_BACKBONE = _flag("--backbone", "NAME", _BACKBONES, default="ViT-B/16")
_VIEWS = _flag("--views", "N", "views of each image", type=int, default=64)
_SEED = _flag("--seed", "N", "for everything random", type=_whole(0, 2**32 - 1), default=0)
_LIMIT = _flag("--limit", "N", "a seeded random subset of N images", type=int)
_PLUGIN = _flag("--plugin", "FILE.py", "your own methods and selectors", action="append")
_DEVICE = _flag("--device", "NAME", "auto, cpu, cuda, cuda:N or mps", default="auto")
_IMAGE_COLUMN = _flag("--image-column", "NAME", "the column of images, if several would fit")
_DATASET = [
    _flag("dataset", "DATASET", "a folder of images, a benchmark, parquet files or shards"),
    _flag("--classes", "FILE|A,B", "class names: lines, a CSV or JSON, or a list"),
    _flag("--split", "NAME|FILE", "such as train, or all, or a CoOp split file from elsewhere"),
    _IMAGE_COLUMN,
    _flag("--label-column", "NAME", "the column of labels, folder, subfolder or none"),
]
_ENCODING = [
    _BACKBONE,
    _VIEWS,
    _flag("--min-area", "SHARE", "the smallest crop", type=float, default=0.08),
    _flag("--no-flip", None, "never mirror a view", action="store_true"),
    _flag(
        "--engine",
        "NAME",
        "auto, torch, float16, compiled, bfloat16, onnx, or int8, which is inexact and for ResNets",
        default="auto",
    ),
    _flag("--prompts", "NAME|FILE", _PROMPT_SETS, default="basic"),
    _flag("--skip-unreadable", None, "go on without broken images", action="store_true"),
    _SEED,
]
_ADAPTING = [
    _flag("--set", "METHOD.OPTION=VALUE", "a method's option", action="append"),
    _flag(
        "--regressor", "DIR", "from `tta train`, or a bank to train on (default: the bundled one)"
    ),
    _PLUGIN,
]
_COMPARING = [
    _flag("--orders", "N", "orders for a streaming method", type=int, default=3),
    _flag(
        "--stream",
        "KIND,KIND|FILE",
        "shuffled, bursts, dirichlet, dirichlet:0.1, sorted, few-classes, imbalanced, one-class, "
        "nine-to-one, two-classes, five-classes, long-tail, three-each, as-stored, "
        "or a file that lists the images in your own order",
        default="shuffled",
    ),
    _flag("--prompts", "NAME|FILE", f"{_PROMPT_SETS} (default: the bank's)"),
    _flag("--views", "N", "use only the first N views", type=int),
    _LIMIT,
    _SEED,
    _flag(
        "--classes", "A,B|FILE|DATASET", "for a Tip-Adapter cache, or with --known: the class names"
    ),
    _flag("--backbone", "NAME", "for a Tip-Adapter cache: the model that made it"),
    _flag("--text-features", "FILE", "for a Tip-Adapter cache: a .pt or .npy classifier"),
]
_COMMANDS = {
    ("reproduce", "run the notebooks, and write their figures and tables"): [
        _flag("--profile", "NAME", "sample, laptop or paper", default="sample"),
        _flag("--data", "DIR", "the folder of datasets and feature files"),
        _flag("--backbone", "NAME", _BACKBONES),
        _flag("--only", "NOTEBOOK", "a notebook's name or number", action="append"),
        _flag("--set", "NAME=VALUE", "a notebook parameter", action="append"),
        _flag("--out", "DIR", "where results go (default: outputs/PROFILE)"),
        _flag(
            "--dry-run",
            None,
            "check the inputs and show the plan; write nothing",
            action="store_true",
        ),
        _PLUGIN,
    ],
    ("encode", "encode a dataset's views into a bank"): [
        *_DATASET,
        _flag("--out", "BANK", "the bank's folder; the same command resumes it", required=True),
        *_ENCODING,
        _LIMIT,
        _flag("--augmix", None, "apply AugMix to each crop, as TPT does", action="store_true"),
        _flag("--shift", "NAME", "small-object: a synthetic shift"),
    ],
    ("train", "fit RTA's regressor on a bank's centre views"): [
        _BANK,
        _flag("--out", "DIR", "the regressor's folder", required=True),
        _flag("--exclude", "BANK", "leave out this test bank's images", action="append"),
        _flag("--confidence", "SHARE", "the least confidence of a row", type=float, default=0.8),
        _flag("--rows", "N", "the most rows to train on", type=_whole(1, 10**7), default=1000),
        _SEED,
    ],
    ("evaluate", "compare methods on one bank, or on several in one table"): [
        (_BANK[0], _BANK[1] | {"nargs": "+"}),
        _flag(
            "--methods",
            "A,B",
            "such as zero-shot,rta,sure; LABEL=NAME adds a variant",
            required=True,
        ),
        _flag("--out", "DIR", "where results go; the same command resumes", required=True),
        *_ADAPTING,
        _flag(
            "--protocol",
            "NAME",
            "same: one set of prompts for all; authors: each method's own prompts and views",
            default="same",
            choices=["same", "authors"],
        ),
        _flag("--descriptions", "FILE.json", "CuPL's sentences, or a folder of such files"),
        _flag("--baseline", "METHOD", "what gains are measured from", default="zero-shot"),
        _flag("--claims", "FILE.yaml", "a paper's claims, to get a verdict on each"),
        _flag("--name", "OLD=NEW", "a method's or dataset's name in the table", action="append"),
        _flag("--known", "FILE.csv", "score only these labelled images; methods see them all"),
        _flag("--strays", "BANK", "mix in this bank's images, as images of no class"),
        _flag("--continual", None, "run the banks in turn, with no reset", action="store_true"),
        *_COMPARING,
    ],
    ("sweep", "choose a method's settings on a validation bank"): [
        _BANK,
        _flag("--method", "NAME", "the method to tune", required=True),
        _flag("--grid", "OPTION=A,B,C", "values to try", action="append", required=True),
        _flag("--test", "BANK", "report the chosen setting alone on this bank"),
        _flag("--out", "DIR", "where sweep.csv, best.json and a figure go", required=True),
        *_ADAPTING,
        *_COMPARING,
    ],
    ("predict", "label a folder of images"): [
        _flag("folder", "FOLDER", "images, flat or nested, parquet files, shards, or their bank"),
        _flag("--classes", "A,B|FILE", "the class names (default: a bank's own)"),
        _flag("--split", "NAME", "only this split (default: every image)"),
        _IMAGE_COLUMN,
        _flag("--top", "K", "give the best K classes", type=_whole(1, 1000), default=1),
        _flag("--out", "FILE.csv", "gets path, label and confidence", required=True),
        _flag("--known", "FILE.csv", "your labels for some images, or a corrected copy of --out"),
        _flag("--ask", "N", "mark the N images whose labels would help most", type=_whole(0, 1024)),
        _flag(
            "--sample",
            "N",
            "mark N images at random, to measure accuracy on",
            type=_whole(0, 10**7),
        ),
        _flag("--method", "NAME", "any but an oracle (default: collection)"),
        *_ADAPTING,
        *_ENCODING,
    ],
    ("check", "show a dataset's classes, problems and cost"): [*_DATASET, _BACKBONE, _VIEWS],
    ("bench", "measure speed and memory, each beside its baseline"): [
        _flag(
            "--only",
            "PART",
            "encoding, text, sure, methods, start-up, memory or labels (default: the first four)",
            action="append",
        ),
        _flag(
            "--backbone",
            "NAME",
            "a real model to time (default: three on random weights)",
            action="append",
        ),
        _flag("--data", "DIR", "images to time it on (default: example photos)"),
        _VIEWS,
        _flag("--repeats", "N", "timings of each contender", type=_whole(1, 1000), default=3),
        _flag("--sizes", "N,M", "images in the parts memory and labels", default="10000,100000"),
        _flag("--compare", "BANK", "only compare two engines' accuracy, on their banks", nargs=2),
        _flag("--out", "DIR", "where to save the tables"),
    ],
    ("generate", "make DiffTPT's variations of a dataset's images, with a diffusion model"): [
        *_DATASET,
        _flag("--out", "DIR", "where they go; the same command resumes", required=True),
        _flag(
            "--model",
            "REPO|FOLDER",
            "for diffusers' image variation pipeline",
            default="lambdalabs/sd-image-variations-diffusers",
        ),
        _flag("--count", "N", "variations of each image", type=_whole(1, 1024), default=63),
        _flag("--steps", "N", "denoising steps", type=_whole(1, 1000), default=50),
        _LIMIT,
        _SEED,
    ],
    ("fetch", "download a benchmark through torchvision"): [
        _flag("name", "NAME", "such as DTD, Pets or VOC2007"),
        _flag("--out", "DIR", "the dataset's folder", required=True),
    ],
}


def assignments(texts: Iterable[str], form: str, flag: str = "--set") -> dict[str, str]:
    """Split each of a flag's NAME=VALUE."""
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (equals and name.strip()):
            raise TTAError(f"{flag} {text!r} is not of the form {form}.")
        if name.strip() in pairs:
            advice = (
                " To compare settings, label them (--methods sure,other=sure) or use `tta sweep`."
            )
            fault = f"{flag} gives {name.strip()} more than once. Give it one value."
            raise TTAError(fault + advice * (flag == "--set"))
        pairs[name.strip()] = value.strip()
    return pairs


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tta", description="Test-time adaptation of vision-language models.")
    parser.add_argument("--version", action="version", version=f"tta_lib {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for (name, summary), flags in _COMMANDS.items():
        # Without abbreviations, a new flag can never change what an old command line means.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for flag, details in (*flags, _DEVICE):
            command.add_argument(flag, **details)
    return parser
