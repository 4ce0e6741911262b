"""How long a command takes to start, in units of a bare `import torch`."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from tta_lib.commands.benchmarks.timing import Row, cost, take_turns
from tta_lib.data.photos import example_photo
from tta_lib.support.errors import TTAError


def _python(*arguments: object, status: int = 0) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True)
    if done.returncode != status:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise TTAError(f"A command of the start-up benchmark failed: {cause}")


def startup_rows(scratch: Path, repeats: int, backbone: str = "pocket-rn18") -> list[Row]:
    (folder := scratch / "one photo").mkdir()
    example_photo("cat").save(folder / "cat.jpg")
    tta = partial(_python, "-m", "tta_lib")
    mistyped = ["evaluate", scratch / "no bank", "--methods", "entropy", "--out", scratch / "out"]
    flags = ["--classes", "cat,dog", "--backbone", backbone, "--device", "cpu"]
    contenders = {
        "torch": partial(_python, "-c", "import torch"),
        "refusing a mistyped bank": partial(tta, *mistyped, status=1),
        "labelling one photo": partial(tta, "predict", folder, *flags, "--out", scratch / "a.csv"),
    }
    contenders["labelling one photo"]()  # which fills the cache
    timings = take_turns("start-up", contenders, repeats)
    unit = timings.pop("torch")
    return [
        cost(f"{work}, against `import torch`", on, unit, timing, 1)
        for (work, timing), on in zip(timings.items(), ("no model", backbone), strict=True)
    ]
