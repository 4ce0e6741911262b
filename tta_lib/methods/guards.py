"""Keeping a method's work apart from its caller's torch settings, and from Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])
_inside = threading.local()


@contextmanager
def own_torch() -> Iterator[None]:
    """torch's defaults, whatever the caller has set: its settings must change no answer."""
    with ExitStack() as undo:
        if torch.is_inference_mode_enabled():
            undo.enter_context(torch.inference_mode(False))
        if not torch.is_grad_enabled():
            undo.enter_context(torch.enable_grad())
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            undo.enter_context(torch.autocast(device, enabled=False))
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            torch.set_default_dtype(torch.float32)
            undo.callback(torch.set_default_dtype, dtype)
        # TF32 keeps 10 of float32's 23 bits, and cuDNN's convolutions use it unless told not to.
        backends: Any = torch.backends
        if backends.cudnn.conv.fp32_precision == "tf32":
            for part in (backends.cudnn.conv, backends.cudnn.rnn):
                undo.callback(setattr, part, "fp32_precision", part.fp32_precision)
            backends.cudnn.allow_tf32 = False  # torch refuses to read this unless the two agree
            undo.callback(setattr, backends.cudnn, "allow_tf32", True)
        for backend in (backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv):
            if (precision := backend.fp32_precision) not in ("none", "ieee"):
                backend.fp32_precision = "ieee"
                undo.callback(setattr, backend, "fp32_precision", precision)
        yield


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of the block. A second one does not."""
    usual, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return

    def wait(*details: Any) -> None:
        pressed.append(details)
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, wait)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        if pressed:
            usual(*pressed[0])


@contextmanager
def already_guarded() -> Iterator[None]:
    """For a caller with `own_torch`, which throws a half-done step away."""
    outer, _inside.guard = getattr(_inside, "guard", False), True
    try:
        yield
    finally:
        _inside.guard = outer


def guarded(function: Function) -> Function:
    """For `step` and `reset`: they happen whole, and with torch's defaults."""

    @wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if getattr(_inside, "guard", False):
            return function(*arguments, **keywords)
        with own_torch(), _uninterrupted(), already_guarded():
            return function(*arguments, **keywords)

    return cast(Function, run)
