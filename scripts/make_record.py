"""Make outputs/laptop and outputs/peers again: python scripts/make_record.py [IMAGES OTHERS]

With no arguments it needs no model and no network: it computes what the committed banks give, and
takes the other answers from outputs/answers. With them, it computes those too, and replaces that
folder's. banks/README.md says what they hold. After a stop, the same command goes on.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import measure_peers
from pyarrow import parquet

from tta_lib import Bank, TTAError, load_bank
from tta_lib.cli import main
from tta_lib.evaluate.cells import Setup
from tta_lib.reproduce import outlines
from tta_lib.reproduce.banks import benchmark_of_file
from tta_lib.support.folders import staged_folder

BANKS, COMMITTED, LAPTOP, PEERS = map(
    Path, ["banks", "outputs/answers", "outputs/laptop", "outputs/peers"]
)
STORE = LAPTOP / "answers"
SPLITS = ("caltech-101", "oxford_flowers", "ucf101", "eurosat")
SETTINGS = """other_images=150 stream_images=8100 prompt_limit=6100 sweep_step=2 use_model=false
prior_counts=30,300,3000,30000 progress=false stream_bank=sample:clip-stream"""


def laptop(data: Path, *more: str) -> None:
    words = ["reproduce", "--profile", "laptop", "--data", str(data), *more]
    if status := main([*words, *(w for each in SETTINGS.split() for w in ("--set", each))]):
        sys.exit(status)


def peers(others: dict[str, list[Bank]]) -> None:
    """`others` has, by role, the banks that are not committed. The store may know more."""
    for role, banks in others.items():
        outlines.keep(STORE, role, banks)
    splits = [load_bank(BANKS / name) for name in SPLITS]
    files, domains = (
        outlines.with_earlier(STORE, r, others.get(r, [])) for r in ("peer", "domain")
    )
    with staged_folder(PEERS, "make record") as stage:
        measure_peers.peers(splits + sorted(files, key=lambda bank: bank.name), STORE, stage)
        measure_peers.streams(splits[1:3], STORE, stage)
        measure_peers.combined(domains, STORE, stage)


def with_others(images: Path, others: Path) -> None:
    with tempfile.TemporaryDirectory() as data:
        for bank in [*BANKS.glob("*/"), *others.glob("[!.]*/")]:
            Path(data, bank.name).symlink_to(bank.resolve())
        if not (sketches := others / ".extras/pacs-sketch/images").exists():
            sketches.parent.mkdir(parents=True, exist_ok=True)
            sketches.symlink_to((images / "pacs-sketch").resolve())
        laptop(Path(data), "--only", "03b,05", "--set", f"extras={others / '.extras'}")
    files = sorted((images / "features").glob("*.npz"))
    features = [replace(load_bank(path), benchmark=benchmark_of_file(path)) for path in files]
    domains = [measure_peers.views_read(path, "RN50") for path in (images / "pacs").glob("*/")]
    peers({"peer": features, "domain": domains})


def commit_answers() -> None:
    """Those that the committed banks cannot give without a model, if they are of today's code."""
    rows = {row for path in BANKS.glob("*/") for row in load_bank(path).feature_rows.ids()}
    any_bank = load_bank(BANKS / "flickr")
    shutil.rmtree(COMMITTED, ignore_errors=True)
    (COMMITTED / outlines.FOLDER).mkdir(parents=True)
    for path in STORE.glob("*.parquet"):
        facts = json.loads(parquet.read_metadata(path).metadata[b"tta_lib"])
        about, now = facts["about"], Setup("", facts["about"]["method"], any_bank, None)
        is_needed = about["first_row"] not in rows or now.needs.text_passes
        if is_needed and facts["outcome"]["code"] == now.code:
            shutil.copy(path, COMMITTED)
    for path in (STORE / outlines.FOLDER).glob("*.json"):
        if json.loads(path.read_text("utf-8"))["ids"][0] not in rows:
            shutil.copy(path, COMMITTED / outlines.FOLDER)


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    try:
        if len(sys.argv) == 3:
            with_others(Path(sys.argv[1]), Path(sys.argv[2]))
            commit_answers()
        shutil.copytree(COMMITTED, STORE, dirs_exist_ok=True)
        laptop(BANKS, "--only", "03b,05")
        laptop(BANKS, "--only", "00,01,02,03,04,05b,06,07,08")  # 05b reads what those recorded
        peers({})
    except TTAError as error:
        sys.exit(f"error: {error}")
