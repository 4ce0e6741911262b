"""`tta train`."""

from argparse import Namespace
from pathlib import Path

from tta_lib import load_bank
from tta_lib.regressor.stored import check_regressor_folder
from tta_lib.regressor.training import train_regressor


def run(arguments: Namespace) -> None:
    bank = load_bank(arguments.bank)
    same = {"backbone": bank.backbone, "dataset": bank.name, "images": len(bank)}
    same |= {"confidence": arguments.confidence, "seed": arguments.seed}
    check_regressor_folder(Path(arguments.out).expanduser(), **same)
    regressor = train_regressor(
        bank,
        exclude=[load_bank(path) for path in arguments.exclude],
        confidence=arguments.confidence,
        rows=arguments.rows,
        seed=arguments.seed,
        device=arguments.device,
        progress=True,
    )
    regressor.save(arguments.out)
    record = regressor.record
    print(
        f"{arguments.out}: a regressor for {record.backbone}, trained on {record.rows} rows. "
        f"Of {record.images} images, {record.excluded} were test images and {record.confident} "
        f"reached confidence {record.confidence}."
    )
