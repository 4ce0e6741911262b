"""A transformer's linear layers in 8 bits, with a range for each token.

A few of CLIP's tokens and channels are a hundred times larger than the rest, so one range for a
whole layer rounds the rest away. Channels are first evened out as in SmoothQuant (Xiao et al.,
2023), and each token then gets its own range as it arrives.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.helper import make_node, make_opsetid

from tta_lib.engines.calibration import calibration_batches, inner_values

__all__: list[str] = []


def linear_layers(source: Path, image_size: int) -> bytes:
    model = onnx.load(source)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    layers = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in stored]
    squares: dict[str, list[np.ndarray]] = defaultdict(list)
    wanted = {layer.input[0] for layer in layers}
    for values in inner_values(model, wanted, calibration_batches(image_size, views=1)):
        for name, value in values.items():
            squares[name].append(np.square(value).reshape(-1, value.shape[-1]).mean(axis=0))

    replacements = {}
    for layer in layers:
        spread = np.sqrt(np.mean(squares[layer.input[0]], axis=0))
        constants = _constants(numpy_helper.to_array(stored[layer.input[1]]), spread)
        graph.initializer.extend(
            numpy_helper.from_array(value, f"{layer.output[0]}.{name}")
            for name, value in constants.items()
        )
        replacements[layer.output[0]] = _nodes(layer.input[0], layer.output[0])
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    rebuilt = onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
    opsets = [*model.opset_import, make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(
        rebuilt, opset_imports=opsets, ir_version=model.ir_version
    ).SerializeToString()


def _constants(weights: np.ndarray, spread: np.ndarray) -> dict[str, np.ndarray]:
    """Weights (inputs, outputs), and each input's root mean square (inputs,)."""
    evening = np.sqrt((np.sqrt(np.square(weights).mean(axis=1)) + 1e-8) / (spread + 1e-5))
    weights = weights / evening[:, None]
    scale = np.abs(weights).max(axis=0).clip(1e-12) / 127
    levels = (weights / scale).round()
    return {
        "evening": evening,
        # Unsigned, as x86's product of unsigned and signed bytes overflows without VNNI.
        "levels": (levels + 128).astype(np.uint8),
        "middle": np.array(128, np.uint8),
        "scale": scale,
        "sums": (levels * scale).sum(axis=0),
        "last": np.array([-1]),
        "tiny": np.array(1e-12, np.float32),
        "one": np.array(1, np.float32),
        "step": np.array(1 / 255, np.float32),
        "zero": np.array(0, np.uint8),
    }


def _nodes(source: str, target: str) -> list[onnx.NodeProto]:
    """x W = (high - low) (q / 255) W + low (1 W), where q is x in 255 steps from low to high."""
    steps = [
        ("even", "Mul", "x evening"),
        ("low", "ReduceMin", "even last"),
        ("high", "ReduceMax", "even last"),
        ("exact_width", "Sub", "high low"),
        ("width", "Max", "exact_width tiny"),
        ("inverse", "Div", "one width"),
        ("lifted", "Sub", "even low"),
        ("unit", "Mul", "lifted inverse"),
        ("q", "QuantizeLinear", "unit step zero"),
        ("product", "MatMulIntegerToFloat", "q levels step scale zero middle"),
        ("scaled", "Mul", "product width"),
        ("offset", "Mul", "low sums"),
        ("y", "Add", "scaled offset"),
    ]

    def named(name: str) -> str:
        return {"x": source, "y": target}.get(name, f"{target}.{name}")

    return [
        make_node(
            kind,
            [named(name) for name in inputs.split()],
            [named(result)],
            domain="com.microsoft" if kind == "MatMulIntegerToFloat" else "",
        )
        for result, kind, inputs in steps
    ]
