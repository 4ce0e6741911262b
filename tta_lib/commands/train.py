"""`tta train`."""

from argparse import Namespace

from tta_lib.encode import load_bank
from tta_lib.evaluate import train_regressor

__all__: list[str] = []


def run(arguments: Namespace) -> None:
    regressor = train_regressor(
        load_bank(arguments.bank),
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
