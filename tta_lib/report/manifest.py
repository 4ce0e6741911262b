"""What a run says about itself, so that a reviewer can repeat it.

It gets shared, so an absolute path is cut down to its last part.
"""

import json
import platform
import shlex
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tta_lib import __version__
from tta_lib.bank import Bank
from tta_lib.registry import plugin_hashes
from tta_lib.support.files import digest
from tta_lib.support.ownership import not_ours
from tta_lib.support.paths import without_folders
from tta_lib.support.runtime import in_notebook, pick_device, version_of

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_LIBRARIES = "torch torchvision open_clip_torch timm transformers onnxruntime lightgbm numpy "
_LIBRARIES += "scipy scikit-learn pandas pillow matplotlib seaborn papermill"


@cache
def code_hash() -> str:
    """Of the library's source, which changes between releases too."""
    package = Path(__file__).parent.parent
    files = (p for kind in ("py", "json", "yaml", "csv") for p in package.rglob(f"*.{kind}"))
    names = sorted(path.relative_to(package).as_posix() for path in files)
    own = (name for name in names if not name.startswith(("_bundled/", "samples/banks/")))
    return digest([[name, (package / name).read_text("utf-8")] for name in own])[:16]


@cache
def library_versions() -> dict[str, str | None]:
    return {name: version_of(name) for name in _LIBRARIES.split()}


def bank_record(bank: Bank, role: str) -> dict[str, object]:
    """`content` is the same for the same images and labels, and `weights` for the same model."""
    images = bank.hashes or bank.feature_rows.ids()
    made = {"engine": bank.engine, "prompts": bank.prompts, "views": bank.views}
    made |= {"bank": bank.content}
    content = digest(images, bank.labels.tolist(), bank.class_names)[:16]
    weights = bank.fingerprint and bank.fingerprint[:16]
    return {"role": role} | bank.identity() | made | {"content": content, "weights": weights}


def make_manifest(
    banks: Iterable[dict[str, object]], device: str = "auto", argv: Sequence[str] | None = None
) -> dict[str, Any]:
    """`argv` is what followed `tta`. A Python program's own arguments may be secret."""
    program = ["python"] if in_notebook() else ["python", Path(sys.argv[0]).name]
    command = program if argv is None else ["tta", *argv]
    return {
        "format_version": FORMAT_VERSION,
        "command": shlex.join(without_folders(command)),
        "tta_lib": __version__,
        "code": code_hash(),
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "device": str(pick_device(device)),
        "versions": library_versions(),
        "plugins": plugin_hashes(),
        "banks": list({str(bank): bank for bank in banks}.values()),
    }


def write_manifest(manifest: dict[str, Any], stage: Path, out: Path, writer: str) -> None:
    """Beside another command's manifest, or a bank's, it takes this command's name too."""
    is_taken = not_ours(out.expanduser(), writer, [MANIFEST])
    name = f"{writer.split()[-1]}-{MANIFEST}" if is_taken else MANIFEST
    (stage / name).write_text(json.dumps(manifest, indent=1) + "\n")
