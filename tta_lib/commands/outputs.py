"""A command replaces only files that it wrote itself."""

import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

from tta_lib.errors import TTAError
from tta_lib.files import require_folder_path

__all__: list[str] = []

_INPUTS = ("bank", "test", "classes", "prompts", "split", "plugin", "text_features", "set")


def is_ours(table: Path, header: str) -> bool:
    if not table.is_file():
        return False
    with table.open("rb") as file:
        return bool(
            re.fullmatch(
                header, file.readline(5000).decode(errors="replace").replace('"', "").strip()
            )
        )


def guard(arguments: Namespace, table: Path, header: str, companions: Iterable[str] = ()) -> None:
    """`table`, and the files that go with it, may be replaced if its header shows it to be ours."""
    require_folder_path(table.parent)
    given = (getattr(arguments, name, None) or [] for name in _INPUTS)
    texts = (text for each in given for text in ([each] if isinstance(each, str) else each))
    inputs = {
        Path(t[:4000]).expanduser().absolute()
        for text in texts
        for t in (text, text.partition("=")[2])
    }
    for path in (table, *(table.with_name(name) for name in companions)):
        if not path.exists():
            continue
        if any(each.name == path.name and each.resolve() == path.resolve() for each in inputs):
            raise TTAError(f"{path} is one of this command's inputs. Give another --out.")
        if not is_ours(table, header) and path.stat().st_size:
            raise TTAError(f"{path} exists, and this command did not write it. Give another --out.")
