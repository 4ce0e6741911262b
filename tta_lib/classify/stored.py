"""A saved `Classifier`: JSON for its settings, and safetensors for its state."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch.utils._pytree import tree_map_only

from tta_lib.bank.shards import read_arrays, write_arrays
from tta_lib.data.images import visible_entries
from tta_lib.methods.state import is_function
from tta_lib.regressor.stored import Regressor, load_regressor
from tta_lib.support.errors import TTAError
from tta_lib.support.files import check_format, digest, require_folder_path, write_atomically
from tta_lib.support.text_files import read_json

FORMAT_VERSION = 1
RECORD_FILE, STATE_FILE, REGRESSOR = "classifier.json", "state.safetensors", "regressor"
# Options that a state of format 1 may have been saved with, and that the method no longer has.
_RETIRED = {
    "sure-plus": (
        "caution",
        "tilt_caution",
        "tilt_steps",
        "cooling",
        "centre",
        "damping",
        "patience",
    ),
    "collection": ("caution",),
}


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    class_names: list[str]
    backbone: str
    source: str
    fingerprint: str
    method: str
    options: dict[str, Any]
    recipe: dict[str, Any]
    engine: str
    prompts: dict[str, Any]

    def settings(self) -> dict[str, Any]:
        """What a state is valid for. A model's folder may move, and so may its name."""
        return self.model_dump(mode="json", exclude={"source", "backbone"})


def applied_options(record: Record, state: dict[str, Any]) -> dict[str, Any]:
    """The options with which it ran, whatever the defaults have become since.

    A state of format 1 does not hold them, so the defaults of that time are kept beside this file.
    """
    if "options" in state:
        known = {name: value for name, value in state["options"].items() if not is_function(value)}
        options = record.options | known
    else:
        defaults = read_json(Path(__file__).with_name("format_1_defaults.json"))
        options = defaults.get(record.method, {}) | record.options
    return {n: value for n, value in options.items() if n not in _RETIRED.get(record.method, ())}


def write(folder: Path, record: Record, state: Any, regressor: Regressor | None) -> None:
    """The settings never change, so replacing the one state file is the whole of a later save."""
    if functions := [name for name, value in record.options.items() if callable(value)]:
        raise TTAError(f"The option {functions[0]} is a function. Register it, and give its name.")
    require_folder_path(folder)
    if (folder / RECORD_FILE).exists():
        ours, theirs = record.settings(), _read_record(folder).settings()
        if different := [name for name in ours if ours[name] != theirs[name]]:
            what = ", ".join(different).replace("fingerprint", "backbone").replace("_", " ")
            raise TTAError(f"{folder} holds a classifier that differs in its {what}. Give another.")
    elif folder.exists() and visible_entries(folder):
        raise TTAError(f"{folder} holds other files and is not a classifier. Give another folder.")
    arrays: dict[str, np.ndarray] = {}

    def set_aside(tensor: torch.Tensor) -> dict[str, Any]:
        arrays[name := str(len(arrays))] = tensor.numpy()
        return {"tensor": name, "shape": list(tensor.shape)}

    layout = json.dumps(tree_map_only(torch.Tensor, set_aside, state)).encode()
    arrays["layout"] = np.frombuffer(layout, np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / RECORD_FILE, record.model_dump_json(indent=1).encode())
    if regressor:
        regressor.save(folder / REGRESSOR)
    write_arrays(folder / STATE_FILE, arrays, digest(record.settings()))


def _read_record(folder: Path) -> Record:
    if not (folder / RECORD_FILE).is_file():
        raise TTAError(f"There is no saved classifier at {folder}: it has no {RECORD_FILE}.")
    content = read_json(folder / RECORD_FILE)
    check_format(folder, "classifier", content, FORMAT_VERSION)
    try:
        return Record.model_validate(content)
    except ValidationError:
        raise TTAError(f"{folder / RECORD_FILE} is damaged. Restore it.") from None


def read(folder: Path) -> tuple[Record, Any, Regressor | None]:
    record = _read_record(folder)
    arrays = read_arrays(folder / STATE_FILE, digest(record.settings()))
    if arrays is None:
        raise TTAError(
            f"{folder / STATE_FILE} is missing or damaged, or was saved for other classes, another "
            f"backbone or other settings than those in {RECORD_FILE}. Restore both."
        )

    def put_back(entry: dict[str, Any]) -> Any:
        is_tensor = set(entry) == {"tensor", "shape"}
        return torch.tensor(arrays[entry["tensor"]]).view(entry["shape"]) if is_tensor else entry

    state = json.loads(arrays["layout"].tobytes(), object_hook=put_back)
    has_regressor = (folder / REGRESSOR).exists()
    return record, state, load_regressor(folder / REGRESSOR) if has_regressor else None
