"""Checks of what a user types. They load no heavy library, so that a slip is refused at once."""

import re
from pathlib import Path

from tta_lib.support.errors import TTAError, unknown

SAMPLES = Path(__file__).parent.parent / "samples"


def find_bank(path: str | Path) -> Path:
    if str(path).startswith("sample:"):
        name = str(path).removeprefix("sample:")
        names = sorted(bank.name for bank in (SAMPLES / "banks").iterdir())
        if name not in names:
            raise unknown("sample bank", name, names)
        return SAMPLES / "banks" / name
    if not (path := Path(path).expanduser()).exists():
        raise TTAError(
            f"There is no bank at {path}. Give a folder that `tta encode` wrote, "
            "an .npz of features, or a bundled bank such as sample:clip-flickr."
        )
    return path


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|(cpu|cuda|mps)(:\d+)?", name):
        raise TTAError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
