"""`tta check`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.data.dataset import unlabelled_dataset
from tta_lib.data.images import visible_entries
from tta_lib.data.label_tables import label_files
from tta_lib.report.inspection import inspect_dataset
from tta_lib.support.runtime import pick_device


def run(arguments: Namespace) -> None:
    pick_device(arguments.device)
    views, root = ViewRecipe(arguments.views).views, Path(arguments.dataset).expanduser()
    is_flat = root.is_dir() and not any(
        e.is_dir() or e.suffix == ".json" for e in visible_entries(root)
    )
    if is_flat and not arguments.split and not any(label_files(root)):
        dataset = unlabelled_dataset(root)
    else:
        dataset = load_dataset(root, arguments.classes, arguments.split)
    print(inspect_dataset(dataset, arguments.backbone, views, progress=True))
