"""A round of asking for labels, from the bank on disk to the table, as the folder grows."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from tta_lib import load_bank
from tta_lib.classify.folder import predict_bank
from tta_lib.commands.benchmarks.memory import measure
from tta_lib.commands.benchmarks.timing import Row, take_turns
from tta_lib.report.tables import write_csv

KNOWN, ASKED = 40, 10


def label_rows(sizes: Sequence[int], repeats: int, scratch: Path, device: str) -> list[Row]:
    """On the bundled flowers, repeated with a little noise. Memory is that of the whole command."""
    flowers, rows = load_bank("sample:clip-stream"), []
    for size in sorted({2500, *sizes}):
        drawn = torch.randperm(size, generator=(draw := torch.Generator().manual_seed(0)))
        features, labels = (
            each[drawn % len(flowers)] for each in (flowers.centres(), flowers.labels)
        )
        features += 0.005 * torch.randn(features.shape, generator=draw)
        file, text = scratch / f"flowers-{size}.npz", flowers.text_features
        np.savez(file, image_features=features.half(), labels=labels, text_features=text)
        bank = load_bank(file)
        known = {bank.paths[row]: bank.class_names[labels[row]] for row in range(min(KNOWN, size))}
        write_csv(pd.DataFrame(known.items(), columns=["path", "label"]), scratch / "known.csv")
        with patch.dict(os.environ, TTA_CACHE_DIR=str(scratch)):
            work = partial(predict_bank, bank, known=known, ask=ASKED, device=device)
            seconds = take_turns("labels", {"round": work}, repeats)["round"].seconds
            flags = ["--known", scratch / "known.csv", "--ask", ASKED, "--device", device]
            whole = measure("predict", file, *flags, "--out", scratch / f"labels-{size}.csv")
        rows.append(
            {"work": f"{len(known)} labels known, {ASKED} asked; 102 classes", "images": size}
            | {"seconds": np.median(seconds), "lowest": seconds.min(), "highest": seconds.max()}
            | {"command_seconds": whole["seconds"], "peak_MB": whole["peak_MB"]}
        )
    return rows
