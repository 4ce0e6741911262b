"""Our methods beside their strongest peers: measure_peers.py OUT BANK [BANK ...]

It is `tta evaluate`, but a feature file such as dtd-test.npz gets the values that each baseline's
authors chose for that benchmark. It writes OUT/results.csv, and the tables and figure of gains.
"""

import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tta_lib import compare, load_bank
from tta_lib.bank.overlap import image_groups
from tta_lib.report import across_datasets
from tta_lib.report.tables import write_csv
from tta_lib.reproduce.banks import benchmark_of_file
from tta_lib.support.folders import staged_folder

ONLINE = ["zero-shot", "tda", "dpe", "dmn", "dota", "adapt", "sure-plus"]
LOOKING_AHEAD = ["dmn-oracle", "stata", "transclip", "adapt-set", "collection"]

if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    out, tables = Path(sys.argv[1]), []
    paths = list(map(Path, sys.argv[2:]))
    banks = list(map(load_bank, paths))
    for path, bank, group in zip(paths, banks, image_groups(banks), strict=True):
        bank = replace(bank, benchmark=bank.benchmark or benchmark_of_file(path))
        found = compare(bank, ONLINE + LOOKING_AHEAD, orders=1, progress=True)
        ours = [found.gain("sure-plus" if n in ONLINE else "collection", n) for n in found.names]
        lead = pd.DataFrame(ours, columns=["our_lead", "our_lead_low", "our_lead_high"])
        sure = [100 * found.outcomes[name].confidence.mean() for name in found.names]
        tables.append(found.results().join(lead).assign(confidence=sure, image_group=group))
    results = pd.concat(tables, ignore_index=True)
    with staged_folder(out, "measure_peers.py", outdated=()) as stage:
        write_csv(results, stage / "results.csv")
        across_datasets.write_all(results, stage)
