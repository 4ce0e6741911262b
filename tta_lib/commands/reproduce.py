"""`tta reproduce`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.commands.arguments import assignments
from tta_lib.reproduce.dry_run import dry_run
from tta_lib.reproduce.run import reproduce


def run(arguments: Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("profile", "data", "backbone", "device")}
    parameters = flags | {"plugin": arguments.plugin} | assignments(arguments.set, "NAME=VALUE")
    out = Path(arguments.out).expanduser() if arguments.out else None
    if arguments.dry_run:
        dry_run(parameters, arguments.only, out)
        return
    out = reproduce(parameters, arguments.only, out, arguments.argv)
    print(f"Wrote figures, tables, claims.md, executed notebooks and manifest.json to {out}.")
