"""`tta predict`."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from tta_lib.classify.classifier import Classifier
from tta_lib.classify.folder import label_dataset
from tta_lib.commands.evaluate import method_options
from tta_lib.data.dataset import unlabelled_dataset
from tta_lib.encode.survey import refuse_oversized
from tta_lib.engines.choice import device_for
from tta_lib.models.remembered import remembered_backbone
from tta_lib.registry import load_plugin
from tta_lib.report.tables import write_csv
from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours


def run(arguments: Namespace) -> None:
    method, out = arguments.method, Path(arguments.out).expanduser()
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise TTAError(f"--out must name a .csv file, not {out}.")
    for path in arguments.plugin:
        load_plugin(path)
    require_ours(out.parent, "tta predict", [out.name])
    dataset = unlabelled_dataset(arguments.folder)
    if not arguments.skip_unreadable:
        refuse_oversized(dataset)
    shared = ("views", "prompts", "regressor", "min_area", "seed", "engine", "device")
    classifier = Classifier(
        arguments.classes,
        remembered_backbone(arguments.backbone, device_for(arguments.engine, arguments.device)),
        method,
        options=method_options([method], arguments.set)[method],
        flip=not arguments.no_flip,
        **{name: getattr(arguments, name) for name in shared},
    )

    def write(table: pd.DataFrame) -> None:
        # The answers are kept until this succeeds, so a late refusal loses nothing.
        with staged_folder(out.parent, "tta predict", outdated=()) as stage:
            write_csv(table, stage / out.name)

    table = label_dataset(classifier, dataset, arguments.skip_unreadable, True, write)
    skipped = int(table["label"].isna().sum())
    print(
        f"{out}: labelled {len(table) - skipped} images with {method} on {arguments.backbone}, "
        f"using {table.attrs['views_used']:.1f} views of each. Skipped {skipped} unreadable."
    )
