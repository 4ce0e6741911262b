"""The `tta` command: its arguments, and how a failure reaches the user."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from tta_lib import __version__
from tta_lib.errors import TTAError, TTAWarning

__all__ = ["main"]

_BANK = "a bank's folder, an .npz of features, or a bundled bank such as sample:flickr"
_BACKBONE = (
    "ViT-B/16, RN50, pocket-rn18, pocket-rn50, pocket-vit-b16, an open_clip MODEL:TAG, "
    "hf-hub:ORG/REPO or a folder"
)
_PROMPTS = "basic, ensemble-7, ensemble-80, or a file with one template on each line"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")


def _option(parser: argparse.ArgumentParser, flag: str, text: str, **details: Any) -> None:
    if details.get("default") not in (None, []):
        text += " (default: %(default)s)"
    parser.add_argument(flag, help=text, **details)


def _add_reproduce(parser: argparse.ArgumentParser) -> None:
    _option(parser, "--profile", "sample, laptop or paper", default="sample")
    _option(parser, "--data", "the folder of datasets and feature files", metavar="DIR")
    _option(parser, "--backbone", _BACKBONE, metavar="NAME")
    _option(
        parser,
        "--only",
        "run one notebook, by name or number; repeatable",
        metavar="NOTEBOOK",
        action="append",
        default=[],
    )
    _option(
        parser,
        "--set",
        "a notebook parameter; repeatable",
        metavar="NAME=VALUE",
        action="append",
        default=[],
    )
    _option(parser, "--out", "where results go (default: outputs/PROFILE)", metavar="DIR")


def _add_encode(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="class folders, WordNet-id folders or a CoOp split")
    _option(
        parser,
        "--out",
        "the bank's folder; the same command resumes it",
        metavar="BANK",
        required=True,
    )
    _option(parser, "--backbone", _BACKBONE, metavar="NAME", default="ViT-B/16")
    _option(parser, "--views", "views of each image", type=int, default=64)
    _option(parser, "--limit", "a seeded random subset of N images", metavar="N", type=int)
    _option(parser, "--seed", "for the views and the subset", type=int, default=0)
    _option(parser, "--engine", "auto, torch or onnx", default="auto")
    _option(parser, "--shift", "small-object: a synthetic shift")
    _option(parser, "--classes", "class names, one on each line", metavar="FILE")
    _option(parser, "--prompts", _PROMPTS, metavar="NAME|FILE", default="basic")


def _add_train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bank", help=_BANK)
    _option(parser, "--out", "the regressor's folder", metavar="DIR", required=True)
    _option(
        parser,
        "--exclude",
        "leave out this test bank's images; repeatable",
        metavar="BANK",
        action="append",
        default=[],
    )
    _option(parser, "--confidence", "the least confidence of a row", type=float, default=0.8)
    _option(parser, "--rows", "the most rows to train on", type=int, default=1000)
    _option(parser, "--seed", "for the sampling", type=int, default=0)


def _add_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bank", help=_BANK)
    _option(parser, "--methods", "such as zero-shot,entropy,rta,sure", metavar="A,B", required=True)
    _option(
        parser, "--out", "where results.csv and predictions.csv go", metavar="DIR", required=True
    )
    _option(parser, "--orders", "shuffles for a streaming method", type=int, default=3)
    _option(parser, "--seed", "for the shuffles and the subset", type=int, default=0)
    _option(
        parser,
        "--set",
        "a method's option; repeatable",
        metavar="METHOD.OPTION=VALUE",
        action="append",
        default=[],
    )
    _option(
        parser, "--baseline", "what gains are measured from", metavar="METHOD", default="zero-shot"
    )
    _option(parser, "--regressor", "from `tta train` (default: the bundled one)", metavar="DIR")
    _option(parser, "--prompts", f"{_PROMPTS} (default: the bank's)", metavar="NAME|FILE")
    _option(parser, "--views", "use only the first N views", metavar="N", type=int)
    _option(parser, "--limit", "a seeded random subset of N images", metavar="N", type=int)


_COMMANDS = {
    "reproduce": (_add_reproduce, "run the notebooks, and write their figures and tables"),
    "encode": (_add_encode, "encode a dataset's views into a bank"),
    "train": (_add_train, "fit RTA's regressor on a bank's centre views"),
    "evaluate": (_add_evaluate, "compare methods on a bank"),
}


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tta", description="Test-time adaptation of vision-language models.")
    parser.add_argument("--version", action="version", version=f"tta_lib {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, summary) in _COMMANDS.items():
        # Without abbreviations, a new flag can never change what an old command line means.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        _option(command, "--device", "auto, cpu, cuda, cuda:N or mps", default="auto")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. TTA_DEBUG=1 shows tracebacks."""
    arguments = _parser().parse_args(argv)
    # Before torch loads: spinning OpenMP threads make everything crawl on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    usual = warnings.showwarning

    def show_warning(message: Any, category: Any, *details: Any) -> None:
        if category is TTAWarning:
            print(f"warning: {message}", file=sys.stderr)
        else:
            usual(message, category, *details)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning  # type: ignore[assignment]
            import_module(f"tta_lib.commands.{arguments.command}").run(arguments)
    except (TTAError, OSError) as error:
        if os.environ.get("TTA_DEBUG"):
            raise
        advice = "" if isinstance(error, TTAError) else ". Mend that, and run the command again."
        print(f"error: {error}{advice}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped. Finished shards are kept; the same command resumes.", file=sys.stderr)
        return 130
    return 0
