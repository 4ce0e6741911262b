"""Running one notebook with papermill, on this interpreter."""

import json
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from nbclient.exceptions import DeadKernelError

from tta_lib.errors import TTAError

__all__: list[str] = []


def declared_parameters(notebook: Path) -> list[str]:
    return list(papermill.inspect_notebook(str(notebook)))


@contextmanager
def own_kernel() -> Iterator[None]:
    """Put a "python3" kernel first on Jupyter's path: the user's may be another environment's."""
    previous = os.environ.get("JUPYTER_PATH")
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "kernels", "python3", "kernel.json")
        spec.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        command.append("--IPKernelApp.log_level=ERROR")
        spec.write_text(
            json.dumps({"argv": command, "display_name": "Python 3", "language": "python"})
        )
        os.environ["JUPYTER_PATH"] = folder
        try:
            yield
        finally:
            del os.environ["JUPYTER_PATH"]
            if previous is not None:
                os.environ["JUPYTER_PATH"] = previous


def execute(notebook: Path, executed: Path, parameters: Mapping[str, Any], progress: bool) -> None:
    executed.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    bar = {"desc": notebook.stem, "mininterval": 0.2 if sys.stderr.isatty() else 15.0}
    try:
        with own_kernel():
            papermill.execute_notebook(
                str(notebook),
                str(executed),
                parameters=dict(parameters),
                kernel_name="python3",
                progress_bar=bar if progress else False,
                request_save_on_cell_execute=False,
            )
    except papermill.PapermillExecutionError as error:
        cause = error.evalue if error.ename == "TTAError" else f"{error.ename}: {error.evalue}"
        start = error.source.strip().splitlines()[0]
        raise TTAError(
            f"{notebook.stem} stopped in code cell {error.exec_count} (`{start}`): {cause}\n"
            "Earlier results are unchanged."
        ) from error
    except DeadKernelError as error:
        raise TTAError(
            f"The kernel of {notebook.stem} died, perhaps for want of memory. Try fewer images, "
            "with --set images=N. Earlier results are unchanged."
        ) from error
