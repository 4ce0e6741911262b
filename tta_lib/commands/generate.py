"""`tta generate`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.commands.check import dataset_as_asked
from tta_lib.encode.variations import generate_variations


def run(arguments: Namespace) -> None:
    dataset = dataset_as_asked(arguments)
    dataset, out = dataset.subset(arguments.limit, arguments.seed), Path(arguments.out).expanduser()
    details = (arguments.model, arguments.count, arguments.steps, arguments.seed, arguments.device)
    generate_variations(dataset, out, *details)
    print(f"{out}: {arguments.count} generated images for each of {len(dataset)}.")
