"""`tta fetch`."""

from argparse import Namespace

from tta_lib.data import load_dataset
from tta_lib.data.fetch import fetch_dataset


def run(arguments: Namespace) -> None:
    dataset = load_dataset(fetch_dataset(arguments.name, arguments.out))
    print(f"{arguments.out}: {len(dataset):,} images in {len(dataset.class_names)} classes.")
