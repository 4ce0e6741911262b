"""Engines run a backbone's image tower: uint8 (batch, size, size, 3) -> float32 (batch, dim)."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from tta_lib.encode.backbone import Backbone
from tta_lib.errors import TTAError, first_line, unknown
from tta_lib.files import cache_folder, write_atomically

__all__: list[str] = []

ENGINES = ("auto", "torch", "onnx")
Engine = Callable[[np.ndarray], np.ndarray]


def check_engine(name: str) -> None:
    if name not in ENGINES:
        raise unknown("engine", name, ENGINES)


def choose_engine(name: str, backbone: Backbone) -> str:
    """Resolve "auto": ONNX Runtime beats torch on ResNets on a CPU."""
    check_engine(name)
    if name != "auto":
        return name
    return "onnx" if backbone.device.type == "cpu" and backbone.is_resnet else "torch"


def batch_size(backbone: Backbone) -> int:
    # On a CPU, a small batch keeps the activations in cache.
    return 8 if backbone.device.type == "cpu" else 128


def make_engine(name: str, backbone: Backbone) -> Engine:
    return _onnx_engine(backbone) if name == "onnx" else _torch_engine(backbone)


def _torch_engine(backbone: Backbone) -> Engine:
    @torch.inference_mode()
    def run(pixels: np.ndarray) -> np.ndarray:
        return backbone.image_tower(torch.from_numpy(pixels).to(backbone.device)).cpu().numpy()

    return run


def _onnx_engine(backbone: Backbone) -> Engine:
    import onnxruntime

    if backbone.device.type != "cpu":
        raise TTAError("The onnx engine runs on the CPU. Add --device cpu, or use --engine torch.")
    path = cache_folder("onnx") / f"{backbone.fingerprint[:24]}-{backbone.image_size}.onnx"
    if not path.exists():
        _export(backbone, path)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise TTAError(
            f"ONNX Runtime cannot load {path} ({first_line(error)}). "
            "Delete the file to export it again, or use --engine torch."
        ) from error
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _export(backbone: Backbone, path: Path) -> None:
    size = backbone.image_size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            program = torch.onnx.export(
                backbone.image_tower,
                (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
                input_names=["pixels"],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        content = program.model_proto.SerializeToString()
    except Exception as error:  # any layer may be one that the exporter lacks
        raise TTAError(
            f"Could not export {backbone.name} to ONNX ({first_line(error)}). Use --engine torch."
        ) from error
    write_atomically(path, content)
