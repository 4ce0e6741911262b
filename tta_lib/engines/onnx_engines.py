"""The engines that use ONNX Runtime, and their cache of exported and quantised models."""

import contextlib
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from filelock import FileLock

from tta_lib.data.images import content_hash
from tta_lib.engines.eager import Engine
from tta_lib.engines.plain_vit import with_plain_blocks
from tta_lib.models.backbone import Backbone
from tta_lib.models.logs import without_library_logs
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.files import write_atomically
from tta_lib.support.folders import cache_folder


def float_engine(backbone: Backbone) -> Engine:
    return _open(_exported(backbone))


def int8_engine(backbone: Backbone) -> Engine:
    def build() -> bytes:
        from tta_lib.engines import quantise

        return quantise.convolutions(_exported(backbone), backbone.image_size)

    return _open(_cached(backbone, "int8-v1", build))


def _exported(backbone: Backbone) -> Path:
    def build() -> bytes:
        size = backbone.image_size
        program = torch.onnx.export(
            with_plain_blocks(backbone.image_tower),
            (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
            input_names=["pixels"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        return program.model_proto.SerializeToString()

    return _cached(backbone, "float32-v2", build)


def _cached(backbone: Backbone, kind: str, build: Callable[[], bytes]) -> Path:
    model = f"{backbone.fingerprint[:24]}-{backbone.architecture}-{backbone.image_size}"
    path = cache_folder("onnx") / f"{model}-{kind}.onnx"
    checksum = path.with_suffix(".sha256")  # a damaged model often loads, and gives nonsense
    with FileLock(path.with_suffix(".lock")):  # one rank builds it, and the others wait
        if not (
            path.exists()
            and checksum.exists()
            and checksum.read_bytes() == content_hash(path).encode()
        ):
            try:
                with (
                    warnings.catch_warnings(action="ignore"),
                    contextlib.redirect_stdout(io.StringIO()),
                    without_library_logs(),
                ):
                    content = build()
            except (TTAError, OSError):
                raise
            except Exception as error:  # any layer may be one that these tools lack
                raise TTAError(
                    f"Could not make a {kind} ONNX model of {backbone.name} "
                    f"({first_line(error)}). Use --engine torch."
                ) from error
            write_atomically(path, content)
            write_atomically(checksum, content_hash(path).encode())
    return path


def _open(path: Path) -> Engine:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin between calls would take the cores from cropping.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise TTAError(
            f"ONNX Runtime cannot load {path} ({first_line(error)}). "
            "Delete the file to make it again, or use --engine torch."
        ) from error
    return lambda pixels: session.run(None, {"pixels": pixels})[0]
