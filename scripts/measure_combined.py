"""`combined` beside its two parts: measure_combined.py OUT.csv BACKBONE DATASET [DATASET ...]

Each image has 64 views, as in `tta predict`. Only those that `adaptive` reads are encoded, once.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from torch.nn.functional import normalize, pad

from tta_lib import Bank, Classifier, compare, load_dataset
from tta_lib.bank.lazy_rows import LazyRows
from tta_lib.folders import staged_folder
from tta_lib.report.tables import write_csv

VIEWS, PARTS = 64, ["zero-shot", "adaptive", "sure-plus", "combined"]


def views_read(folder: str, backbone: str) -> Bank:
    """A bank in which the views that were never read are zeros."""
    dataset = load_dataset(folder)
    classifier = Classifier(dataset.class_names, backbone, "adaptive", VIEWS)
    answers = list(classifier._answers([dataset.root / path for path in dataset.paths]))
    read = [normalize(torch.tensor(found.features).float()) for found in answers]
    features = torch.stack([pad(views, (0, 0, 0, VIEWS - len(views))) for views in read])
    boxes = torch.stack([torch.tensor(found.boxes) for found in answers])
    return Bank(
        dataset.name,
        classifier.backbone.name,
        LazyRows(features.__getitem__, features.shape),
        torch.tensor(dataset.labels),
        classifier.method.text_features.cpu(),
        dataset.class_names,
        classifier.backbone.logit_scale,
        "basic",
        dataset.paths,
        boxes=LazyRows(boxes.__getitem__, boxes.shape),
    )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    out, tables = Path(sys.argv[1]), []
    for folder in sys.argv[3:]:
        found = compare(views_read(folder, sys.argv[2]), PARTS, orders=5)
        leads = [found.gain("combined", name) for name in PARTS]
        columns = ["our_lead", "our_lead_low", "our_lead_high"]
        tables.append(found.results().join(pd.DataFrame(leads, columns=columns)))
        with staged_folder(out.parent, "measure_combined.py", [out.name], outdated=()) as stage:
            write_csv(pd.concat(tables), stage / out.name)
