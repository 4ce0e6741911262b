"""From a float32 ONNX model to an 8-bit one. Neither recipe looks at the user's images, so a
view's embedding does not depend on the dataset that it is in."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization

from tta_lib.data.photos import varied_photos
from tta_lib.data.views import ViewRecipe, make_views
from tta_lib.runtime import without_library_logs

__all__: list[str] = []

RECIPE_VERSION = 1  # names the cached models


def linear_layers(source: Path) -> bytes:
    """For a transformer: its weights now, and each input's range as it arrives.

    Seven bits cost next to nothing here, and cannot overflow on a CPU without VNNI.
    """
    return _written_by(
        lambda target: quantization.quantize_dynamic(
            source, target, ["MatMul"], per_channel=True, reduce_range=True
        )
    )


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self._feeds = ({"pixels": pixels} for pixels in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def convolutions(source: Path, image_size: int) -> bytes:
    """For a ResNet: its residual stages, with ranges calibrated on a fixed set of photos."""
    model = onnx.load(source)
    batches = [
        make_views(photo, name, ViewRecipe(4), image_size)[0]
        for name, photo in varied_photos().items()
    ]
    nodes = list(model.graph.node)
    places = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # In a deep ResNet, rounding in the first few layers makes half of the whole error.
    start = places[5 if len(places) >= 50 else 0]
    body = nodes[start : places[-1] + 3]  # to the last block's Add and Relu; pooling stays float
    _correct_biases(model, [node for node in body if node.op_type == "Conv"], batches)
    return _written_by(
        lambda target: quantization.quantize_static(
            model,
            target,
            _Batches(batches),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in body],
        )
    )


def _correct_biases(
    model: onnx.ModelProto, layers: Sequence[onnx.NodeProto], batches: Sequence[np.ndarray]
) -> None:
    """Rounding a filter shifts its mean output, so take that shift out of its bias.

    The idea is from Nagel et al., 2019.
    """
    means = _channel_means(model, sorted({layer.input[0] for layer in layers}), batches)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for layer in layers:
        if len(layer.input) < 3 or not set(layer.input[1:]) <= set(stored):
            continue
        weight, bias = (numpy_helper.to_array(stored[name]) for name in layer.input[1:])
        mean = means[layer.input[0]]
        if weight.shape[1] != len(mean):  # a grouped convolution
            continue
        step = np.abs(weight).max(axis=(1, 2, 3), keepdims=True).clip(1e-12) / 127
        lost = (weight - np.round(weight / step) * step).sum(axis=(2, 3)) @ mean
        # A new tensor, as the exporter lets layers share equal ones.
        layer.input[2] = f"{layer.name}.corrected_bias"
        model.graph.initializer.append(numpy_helper.from_array(bias + lost, layer.input[2]))


def _channel_means(
    model: onnx.ModelProto, names: list[str], batches: Sequence[np.ndarray]
) -> dict[str, np.ndarray]:
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    per_batch = [
        [values.mean(axis=(0, 2, 3)) for values in session.run(names, {"pixels": pixels})]
        for pixels in batches
    ]
    per_name = zip(names, zip(*per_batch, strict=True), strict=True)
    return {name: np.mean(means, axis=0) for name, means in per_name}


def _written_by(write: Callable[[Path], object]) -> bytes:
    onnxruntime.set_default_logger_severity(3)  # errors only
    with tempfile.TemporaryDirectory() as folder, without_library_logs():
        write(Path(folder, "model.onnx"))
        return Path(folder, "model.onnx").read_bytes()
