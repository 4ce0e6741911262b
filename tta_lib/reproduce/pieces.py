"""Each dataset's part of the papers' tables, kept so that later runs add to them.

A piece is one JSON file for a notebook, a backbone and a benchmark. docs/formats.md describes it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from tta_lib.bank import Bank
from tta_lib.bank.overlap import image_groups
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.registry import plugin_hashes
from tta_lib.report.manifest import bank_record, code_hash
from tta_lib.reproduce.settings import NOTEBOOKS, Settings
from tta_lib.support.errors import TTAError, some
from tta_lib.support.files import check_format, digest
from tta_lib.support.text_files import read_json

FORMAT_VERSION = 1
FOLDER = "pieces"
# Each reproduction -> the settings that change its numbers, and that no cell shows.
_SHARED = "seed views min_area flip orders stream_kind sweep_step"
SETTINGS = {
    "03b": f"{_SHARED} confidence rta_prompts view_counts row_counts".split(),
    "05": f"{_SHARED} sure_prompts prior_counts".split(),
}
Row = dict[str, Any]


class Piece(BaseModel):
    format_version: int = FORMAT_VERSION
    made_with: dict[str, Any]
    backbone: str
    benchmark: str | None
    banks: list[dict[str, Any]]  # as in the manifest
    classes: int
    images: str | None  # the start of each one's hash, to find those that two datasets share
    rows: dict[str, list[Row]]  # of each table, and of each claim's evidence


def piece_name(notebook: str, bank: Bank) -> str:
    names = [bank.backbone, bank.benchmark or bank.name]
    return (
        f"{notebook}-{re.sub(r'[^A-Za-z0-9]+', '-', '-'.join(names))[:80]}-{digest(names)[:6]}.json"
    )


def made_with(notebook: str, settings: Settings, regression: Iterable[Bank], backbone: str) -> Row:
    """All that must be the same, for two pieces to stand in one table."""
    script = next(NOTEBOOKS.glob(f"{notebook}_*.ipynb"))
    cells = [cell["source"] for cell in read_json(script)["cells"] if cell["cell_type"] == "code"]
    found = {
        "code": digest(code_hash(), cells)[:16],
        "plug-ins": [p["sha256"] for p in plugin_hashes()],
    }
    for bank in regression if notebook == "03b" else ():
        if bank.backbone == backbone and bank.hashes:
            found["regression images"] = digest(sorted(bank.hashes))[:16]
    return found | {name: getattr(settings, name) for name in SETTINGS[notebook]}


def earlier_pieces(
    folder: Path, notebook: str, settings: Settings, banks: Iterable[Bank], regression: list[Bank]
) -> list[Piece]:
    """Those that this run's `banks` do not replace. Any from other code or settings is refused."""
    replaced, pieces = {piece_name(notebook, bank) for bank in banks}, []
    for path in sorted(p for p in folder.glob(f"{notebook}-*.json") if p.name not in replaced):
        check_format(path, "piece", content := read_json(path), FORMAT_VERSION)
        try:
            piece = Piece.model_validate(content)
        except ValidationError:
            raise TTAError(f"{path} is damaged. Restore it, or delete it.") from None
        now, then = made_with(notebook, settings, regression, piece.backbone), piece.made_with
        if other := [name for name in now if then.get(name, now[name]) != now[name]]:
            shown = [
                f"{n} ({then[n]}, now {now[n]})" if n in SETTINGS[notebook] else n for n in other
            ]
            raise TTAError(
                f"{path} holds results of {piece.banks[0]['dataset']} from other {some(shown)}, so "
                "they cannot share a table with this run's. Put that dataset in --data to compute "
                "it again, delete the file to drop it, or give another --out."
            )
        pieces.append(piece)
    return pieces


class Ledger:
    """One notebook's rows: those of this run's `banks`, and those of `earlier` pieces."""

    def __init__(self, banks: Sequence[Bank], earlier: Sequence[Piece]) -> None:
        self._banks, self.earlier = list(banks), earlier
        self._rows: dict[str, list[Row]] = {}
        self._groups: dict[tuple[str, str], int] = {}

    def include(self, banks: Iterable[Bank]) -> None:
        """Banks that are not the profile's."""
        known = {(bank.name, bank.backbone) for bank in self._banks}
        if others := [bank for bank in banks if (bank.name, bank.backbone) not in known]:
            self._banks, self._groups = self._banks + others, {}

    def joined(self, name: str, rows: Iterable[Row]) -> list[Row]:
        """Note this run's rows of a table, and give back every run's, in the papers' order."""
        self._rows[name] = list(rows)
        every = self._rows[name] + [row for p in self.earlier for row in p.rows.get(name, [])]
        benchmarks = {bank.name: bank.benchmark for bank in self._banks}
        benchmarks |= {bank["dataset"]: p.benchmark for p in self.earlier for bank in p.banks}
        order = [*BENCHMARKS, None]
        return (
            sorted(every, key=lambda r: order.index(benchmarks.get(r["dataset"])))
            if self.earlier
            else every
        )

    def with_groups(self, rows: Sequence[Row]) -> list[Row]:
        """With an `image_group`, which is the same for datasets that may share images."""
        self._groups = self._groups or self._find_groups()
        numbers: dict[object, int] = {}
        groups = (
            self._groups.get((row["dataset"], row["backbone"]), row["dataset"]) for row in rows
        )
        return [
            row | {"image_group": numbers.setdefault(group, len(numbers))}
            for row, group in zip(rows, groups, strict=True)
        ]

    def _find_groups(self) -> dict[tuple[str, str], int]:
        """Means are taken within a backbone, so only its own datasets are compared."""
        parts = [([b.name], b.backbone, len(b.class_names), _prefixes([b])) for b in self._banks]
        parts += [
            ([bank["dataset"] for bank in p.banks], p.backbone, p.classes, p.images)
            for p in self.earlier
        ]
        images = [set(part[3].split()) if part[3] else None for part in parts]
        groups = list(range(len(parts)))
        for i, j in combinations(range(len(parts)), 2):
            (names, backbone, classes, _), (ours, theirs) = parts[i], (images[i], images[j])
            if backbone != parts[j][1]:
                continue
            if ours and theirs:
                shares = bool(ours & theirs)
            elif j < len(self._banks):
                shares = len(set(image_groups([self._banks[i], self._banks[j]]))) == 1
            else:
                shares = classes == parts[j][2]
            if shares or set(names) & set(parts[j][0]):
                groups = [groups[i] if group == groups[j] else group for group in groups]
        return {(n, part[1]): g for part, g in zip(parts, groups, strict=True) for n in part[0]}

    def files(
        self, notebook: str, settings: Settings, regression: list[Bank]
    ) -> Iterator[tuple[str, str]]:
        """This run's pieces: each one's path and text."""
        by_name = defaultdict(list)
        for bank in self._banks:
            by_name[piece_name(notebook, bank)].append(bank)
        for name, banks in by_name.items():
            first, own = banks[0], {(bank.name, bank.backbone) for bank in banks}
            rows = {
                table: kept
                for table, every in self._rows.items()
                if (kept := [row for row in every if (row["dataset"], row["backbone"]) in own])
            }
            piece = Piece(
                made_with=made_with(notebook, settings, regression, first.backbone),
                backbone=first.backbone,
                benchmark=first.benchmark,
                banks=[bank_record(bank, "an earlier run's") for bank in banks],
                classes=len(first.class_names),
                images=_prefixes(banks),
                rows=rows,
            )
            if rows:
                yield f"{FOLDER}/{name}", json.dumps(dict(piece), default=lambda v: v.item()) + "\n"


def _prefixes(banks: Sequence[Bank]) -> str | None:
    if any(bank.hashes is None for bank in banks):
        return None
    return " ".join(sorted({each[:12] for bank in banks for each in bank.hashes or ()}))
