"""Fit rta-plus's weights on labelled multi-view banks: fit_rta_plus.py BANK [BANK ...]

It prints the JSON that tta_lib/samples/rta-plus.json holds. Never give it a test set.
The bundled weights come from two banks of `tta encode imagenet-regression --backbone pocket-rn18`:
one with `--limit 250`, and one with `--limit 150 --shift small-object`.
"""

import json
import sys

import torch

from tta_lib import load_bank
from tta_lib.methods.ours.rta_plus import CUES, fit_cue_weights, view_cues
from tta_lib.report.view_analysis import view_logits

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    banks = [load_bank(path) for path in sys.argv[1:]]
    probabilities, cues = [], []
    for bank in banks:
        for image in range(len(bank)):
            logits = view_logits(bank, image)
            probabilities.append(logits.softmax(dim=1))
            cues.append(view_cues(logits, None if bank.boxes is None else bank.boxes[image]))
    labels = torch.cat([bank.labels for bank in banks])
    weights = fit_cue_weights(torch.stack(probabilities), torch.stack(cues), labels)
    record = {
        "trained_on": [repr(bank) for bank in banks],
        "cue_weights": {cue: round(float(w), 3) for cue, w in zip(CUES, weights, strict=True)},
    }
    print(json.dumps(record, indent=1))
