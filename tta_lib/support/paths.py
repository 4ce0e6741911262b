"""The paths that a user types. This loads no heavy library, so that a slip is refused at once."""

import re
from pathlib import Path
from typing import Any

from tta_lib.support.errors import TTAError, unknown

_PACKAGE = Path(__file__).parent.parent
SAMPLES = _PACKAGE / "samples"
# A wheel carries copies of the checkout's notebooks and recorded tables.
PROJECT = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent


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


def without_folders(value: Any) -> Any:
    """For what gets shared: an absolute path is cut down to its last part."""
    if isinstance(value, list):
        return list(map(without_folders, value))
    if isinstance(value, dict):
        return {name: without_folders(each) for name, each in value.items()}
    if not isinstance(value, str):
        return value
    return "".join(Path(p).name if Path(p).is_absolute() else p for p in re.split("([,=])", value))


def check_device(name: str) -> None:
    if not re.fullmatch(r"auto|(cpu|cuda|mps)(:\d+)?", name):
        raise TTAError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
