"""Running notebooks with papermill, on this interpreter."""

import json
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import papermill
import psutil
from nbclient.exceptions import DeadKernelError

from tta_lib.support.errors import TTAError


def _literal(path: Path) -> str:
    """papermill fills in {name} in a notebook's path."""
    return str(path).replace("{", "{{").replace("}", "}}")


@contextmanager
def own_kernel(environment: Mapping[str, str] | None = None) -> Iterator[None]:
    """Put a "python3" kernel first on Jupyter's path: the user's may be another environment's."""
    previous = os.environ.get("JUPYTER_PATH")
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "kernels", "python3", "kernel.json")
        spec.parent.mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        command.append("--IPKernelApp.log_level=CRITICAL")
        about = {"display_name": "Python 3", "language": "python", "env": environment or {}}
        spec.write_text(json.dumps({"argv": command} | about))
        os.environ["JUPYTER_PATH"] = folder
        try:
            yield
        finally:
            del os.environ["JUPYTER_PATH"]
            if previous is not None:
                os.environ["JUPYTER_PATH"] = previous


def execute(
    notebook: Path,
    executed: Path,
    parameters: Mapping[str, Any],
    progress: bool,
    environment: Mapping[str, str],
    tries: int = 3,
) -> int:
    """Run `notebook`, save it as `executed`, and return the seconds that it took."""
    start = time.perf_counter()
    executed.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.ERROR)
    bar = {"desc": notebook.stem, "mininterval": 0.2 if sys.stderr.isatty() else 15.0}
    try:
        with own_kernel(environment):
            papermill.execute_notebook(
                _literal(notebook),
                _literal(executed),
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
    except RuntimeError as error:
        # Kernels that start together can be given the same port.
        if tries == 1 or "died before replying" not in str(error):
            raise
        return execute(notebook, executed, parameters, progress, environment, tries - 1)
    return round(time.perf_counter() - start)


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to its parent, and ends when that does, however it was stopped."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            for kernel in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    kernel.kill()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()


def execute_all(
    jobs: Sequence[tuple[Path, Path, Mapping[str, Any]]],
    progress: bool,
    side_by_side: bool,
    device: str,
    when_done: Callable[[Path, int], object],
) -> None:
    """`execute` each job, and report its notebook and seconds as it ends.

    Small notebooks gain little from threads, so they can share the cores.
    """
    workers = min(len(jobs), os.cpu_count() or 1, 4) if side_by_side else 1
    environment = {} if device == "auto" else {"TTA_DEVICE": device}
    if workers < 2:
        for job in jobs:
            when_done(job[0], execute(*job, progress, environment))
        return
    from tta_lib.support.runtime import progress_bar  # here, so that no worker has to load torch

    # Processes, as threads could not be stopped on a failure or on Ctrl-C.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        runs = {
            pool.submit(execute, *job, False, environment | {"OMP_NUM_THREADS": "1"}): job[0]
            for job in jobs
        }
        with progress_bar("notebooks", len(jobs), progress, unit="notebook") as bar:
            for run in as_completed(runs):
                when_done(runs[run], run.result())
                bar.update()
    except BaseException:
        for worker in multiprocessing.active_children():
            worker.terminate()  # a kernel exits when its parent does
        raise
    finally:
        pool.shutdown(cancel_futures=True)
