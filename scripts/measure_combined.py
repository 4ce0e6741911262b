"""`combined` beside its two parts: measure_combined.py OUT.csv BACKBONE DATASET [DATASET ...]

Each image has 64 views, as in `tta predict`. Only those that `adaptive` reads are encoded, once.
Several datasets, which need the same classes, are also run in turn with no reset.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize, pad

from tta_lib import Bank, Classifier, compare, load_dataset
from tta_lib.bank.rows import Rows
from tta_lib.report.tables import write_csv
from tta_lib.support.folders import staged_folder

VIEWS, PARTS = 64, ["zero-shot", "adaptive", "sure-plus", "combined"]


def views_read(folder: str, backbone: str) -> Bank:
    """A bank in which the views that were never read are zeros."""
    dataset = load_dataset(folder)
    classifier = Classifier(dataset.class_names, backbone, "adaptive", VIEWS)
    seen = []
    samples = classifier.samples(
        [dataset.file(path) for path in dataset.paths],
        lambda sample: seen.append((torch.tensor(np.array(sample.views.encoded)), sample.boxes)),
    )
    list(classifier.label_samples(samples))
    features = torch.stack([pad(normalize(v), (0, 0, 0, VIEWS - len(v))) for v, _ in seen])
    boxes = torch.stack([torch.as_tensor(each) for _, each in seen])
    return Bank(
        dataset.name,
        classifier.backbone.name,
        Rows(features.__getitem__, features.shape),
        torch.tensor(dataset.labels),
        classifier.method.text_features.cpu(),
        dataset.class_names,
        classifier.backbone.logit_scale,
        "basic",
        dataset.paths,
        box_rows=Rows(boxes.__getitem__, boxes.shape),
    )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    out, banks = Path(sys.argv[1]), [views_read(folder, sys.argv[2]) for folder in sys.argv[3:]]
    runs, tables = [compare(bank, PARTS, orders=5) for bank in banks], []
    if len(banks) > 1:
        runs += compare(banks, PARTS, orders=5, continual=True).by_bank()
    for found in runs:
        leads = [found.gain("combined", name) for name in PARTS]
        columns = ["our_lead", "our_lead_low", "our_lead_high"]
        tables.append(found.results().join(pd.DataFrame(leads, columns=columns)))
    with staged_folder(out.parent, "measure_combined.py", [out.name], outdated=()) as stage:
        write_csv(pd.concat(tables), stage / out.name)
