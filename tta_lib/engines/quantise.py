"""A float32 ONNX ResNet in 8 bits."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from onnxruntime import quantization

from tta_lib.engines.calibration import calibration_batches, inner_values
from tta_lib.engines.rounding import PatchMoments, rounded_layer
from tta_lib.models.logs import without_library_logs


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self._feeds = ({"pixels": pixels} for pixels in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def convolutions(source: Path, image_size: int) -> bytes:
    """Its residual stages, with ranges that are calibrated once."""
    model = onnx.load(source)
    batches = calibration_batches(image_size, views=4)
    nodes = list(model.graph.node)
    places = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    # In a deep ResNet, the first few layers have outliers that spoil an 8-bit range.
    start = places[5 if len(places) >= 50 else 0]
    body = nodes[start : places[-1] + 3]  # to the last block's Add and Relu; pooling stays float
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    layers = [node for node in body if _is_plain_convolution(node, stored)]
    sums = [n for n in body if n.op_type == "Add" and not set(n.input) & set(stored)]
    moments = {layer.name: PatchMoments(stored[layer.input[1]].dims[2]) for layer in layers}
    extremes: dict[str, list[float]] = {name: [] for node in sums for name in node.input}
    for values in inner_values(model, {*extremes, *(each.input[0] for each in layers)}, batches):
        for layer in layers:
            moments[layer.name].add(torch.from_numpy(values[layer.input[0]]))
        for name, found in extremes.items():
            found += [values[name].min(), values[name].max()]
    for layer in layers:
        _round(model, layer, stored, moments.pop(layer.name))
    return _written_by(
        lambda target: quantization.quantize_static(
            model,
            target,
            _Batches(batches),
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in body],
            extra_options={"TensorQuantOverrides": dict(_narrowed_ranges(sums, extremes))},
        )
    )


def _is_plain_convolution(node: onnx.NodeProto, stored: Mapping[str, onnx.TensorProto]) -> bool:
    is_grouped = any(each.name == "group" and each.i > 1 for each in node.attribute)
    has_constants = len(node.input) == 3 and set(node.input[1:]) <= set(stored)
    return node.op_type == "Conv" and has_constants and not is_grouped


def _round(
    model: onnx.ModelProto,
    layer: onnx.NodeProto,
    stored: Mapping[str, onnx.TensorProto],
    moments: PatchMoments,
) -> None:
    weights, bias = (torch.tensor(numpy_helper.to_array(stored[n])) for n in layer.input[1:])
    flat, bias = rounded_layer(weights.flatten(1), bias, moments.mean, moments.covariance)
    for place, values in ((1, flat.reshape(weights.shape)), (2, bias)):
        # A new tensor, as the exporter lets layers share equal ones.
        layer.input[place] = f"{layer.name}.rounded_{place}"
        model.graph.initializer.append(numpy_helper.from_array(values.numpy(), layer.input[place]))


def _narrowed_ranges(
    sums: Sequence[onnx.NodeProto], extremes: Mapping[str, list[float]]
) -> Iterator[tuple[str, list[dict[str, np.float32]]]]:
    """A ReLU follows each residual sum, so a term needs no levels for values so far below zero
    that the other term never makes up for them."""
    for node in sums:
        for term, other in (node.input, node.input[::-1]):
            floor = -max(extremes[other])
            if min(extremes[term]) < floor < 0:
                yield term, [{"rmin": np.float32(floor), "rmax": np.float32(max(extremes[term]))}]


def _written_by(write: Callable[[Path], object]) -> bytes:
    onnxruntime.set_default_logger_severity(3)  # errors only
    with tempfile.TemporaryDirectory() as folder, without_library_logs():
        write(Path(folder, "model.onnx"))
        return Path(folder, "model.onnx").read_bytes()
