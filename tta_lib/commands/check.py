"""`tta check`."""

from argparse import Namespace

from tta_lib.data import Dataset, ViewRecipe
from tta_lib.data.layouts import open_dataset
from tta_lib.report.inspection import inspect_dataset
from tta_lib.support.runtime import pick_device


def dataset_as_asked(arguments: Namespace) -> Dataset:
    columns = {"image_column": arguments.image_column, "label_column": arguments.label_column}
    return open_dataset(arguments.dataset, arguments.classes, arguments.split, **columns)


def run(arguments: Namespace) -> None:
    pick_device(arguments.device)
    views = ViewRecipe(arguments.views).views
    dataset = dataset_as_asked(arguments)
    print(inspect_dataset(dataset, arguments.backbone, views, progress=True))
