"""`tta check`."""

from argparse import Namespace

from tta_lib.data import ViewRecipe
from tta_lib.data.layouts import open_dataset
from tta_lib.report.inspection import inspect_dataset
from tta_lib.support.runtime import pick_device


def run(arguments: Namespace) -> None:
    pick_device(arguments.device)
    views = ViewRecipe(arguments.views).views
    dataset = open_dataset(arguments.dataset, arguments.classes, arguments.split)
    print(inspect_dataset(dataset, arguments.backbone, views, progress=True))
