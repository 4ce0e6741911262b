"""The commonest slips, refused before torch loads. Each command still makes its own checks."""

from argparse import Namespace
from pathlib import Path

from tta_lib.engines.names import check_engine
from tta_lib.models.names import check_backbone
from tta_lib.registry import entry_of
from tta_lib.support.errors import TTAError
from tta_lib.support.paths import check_device, find_bank


def _given(arguments: Namespace, *flags: str) -> list[str]:
    values = (getattr(arguments, flag, None) or [] for flag in flags)
    return [text for each in values for text in ([each] if isinstance(each, str) else each)]


def check_early(arguments: Namespace) -> None:
    check_device(arguments.device)
    for path in _given(arguments, "bank", "test", "exclude", "compare"):
        find_bank(path)
    for flag, holds in (("folder", "the images"), ("dataset", "the dataset")):
        for root in (Path(path).expanduser() for path in _given(arguments, flag)):
            if not root.exists():
                raise TTAError(f"There is no folder at {root}. Give the folder that holds {holds}.")
    if arguments.command in ("encode", "predict"):
        check_engine(arguments.engine)
        check_backbone(arguments.backbone)
    if not _given(arguments, "plugin"):
        for name in ",".join(_given(arguments, "method", "methods")).split(","):
            if name.strip():
                entry_of(name.rpartition("=")[2].strip())
