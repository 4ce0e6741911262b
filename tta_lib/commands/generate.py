"""`tta generate`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.data import load_dataset
from tta_lib.encode.variations import generate_variations


def run(arguments: Namespace) -> None:
    dataset = load_dataset(arguments.dataset, arguments.classes, arguments.split)
    dataset, out = dataset.subset(arguments.limit, arguments.seed), Path(arguments.out).expanduser()
    details = (arguments.model, arguments.count, arguments.steps, arguments.seed, arguments.device)
    generate_variations(dataset, out, *details)
    print(f"{out}: {arguments.count} generated images for each of {len(dataset)}.")
