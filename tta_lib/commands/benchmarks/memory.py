"""Peak memory and time of the real commands, as synthetic datasets grow."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image
from safetensors.torch import save_file

from tta_lib import load_bank
from tta_lib.bank.manifest import TEXT_FILE, read_manifest, shard_file
from tta_lib.commands.benchmarks.timing import Row
from tta_lib.encode.resuming import write_manifest
from tta_lib.support.errors import TTAError
from tta_lib.support.paths import SAMPLES
from tta_lib.support.runtime import progress_bar

METHODS = "zero-shot,entropy"
ENCODED_VIEWS = 4
# Its embeddings are as wide as CLIP's, and it costs next to nothing.
_TINY_CLIP = {
    "embed_dim": 512,
    "vision_cfg": {"image_size": 16, "layers": 1, "width": 16, "head_width": 16, "patch_size": 16},
    "text_cfg": {"context_length": 16, "width": 16, "heads": 1, "layers": 1},
}
# Linux starts a child's peak at its parent's, so a small process in between does the asking.
_MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measure(*arguments: object) -> Row:
    """Run one `tta` command in a process of its own."""
    command = [sys.executable, "-m", "tta_lib", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _MEASURE, *command], capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TTAError(f"`tta {arguments[0]}` failed in the benchmark: {cause}")
    unit = 1 if sys.platform == "darwin" else 1024
    seconds = round(time.perf_counter() - start, 1)
    return {"seconds": seconds, "peak_MB": round(int(done.stdout) * unit / 1e6)}


def repeated_bank(folder: Path, images: int) -> Path:
    """A bundled bank's first shard over and over, as links, so that it takes no disk."""
    source = SAMPLES / "banks" / "clip-flickr"
    manifest = read_manifest(source)
    first = manifest.shard_images(0)
    records = (first[row % len(first)] for row in range(-(-images // len(first)) * len(first)))
    manifest.images = [each._replace(path=f"{row:08}.jpg") for row, each in enumerate(records)]
    folder.mkdir()
    write_manifest(folder, manifest)
    for name in (TEXT_FILE, shard_file(0)):
        (folder / name).write_bytes((source / name).read_bytes())
    for index in range(1, manifest.shard_count):
        (folder / shard_file(index)).symlink_to(shard_file(0))
    return folder


def _noise_images(folder: Path, images: int) -> Path:
    generator = np.random.default_rng(0)
    for index in range(images):
        path = folder / f"class {index % 10}" / f"{index:08}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
    return folder


def _tiny_model(folder: Path) -> Path:
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": _TINY_CLIP}))
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**_TINY_CLIP).state_dict(), folder / "open_clip_model.safetensors")
    return folder


def memory_rows(sizes: Sequence[int], scratch: Path, device: str) -> list[Row]:
    if os.name != "posix":
        raise TTAError("The memory benchmark needs Linux or macOS. Leave it out of --only.")
    model, encoded, evaluated = _tiny_model(scratch / "tiny-model"), [], []
    with progress_bar("memory", 2 * sum(sizes), True, leave=False) as bar:
        for size in sizes:
            images, out = _noise_images(scratch / f"images-{size}", size), scratch / f"out-{size}"
            flags = ["--backbone", model, "--views", ENCODED_VIEWS, "--device", device]
            work = f"encode: synthetic images, {ENCODED_VIEWS} views, a tiny random model"
            cost = measure("encode", images, "--out", out / "bank", *flags)
            encoded.append({"work": work, "images": size} | cost)
            bar.update(size)

            bank = repeated_bank(scratch / f"bank-{size}", size)
            flags = ["--methods", METHODS, "--orders", 1, "--device", device]
            work = f"evaluate {METHODS}: a repeated shard, 64 views, 1000 classes"
            cost = measure("evaluate", bank, "--out", out, *flags)
            evaluated.append({"work": work, "images": len(load_bank(bank))} | cost)
            bar.update(size)
    return encoded + evaluated
