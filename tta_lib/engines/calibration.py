"""What goes on inside an ONNX model on a fixed set of photos. They are never the user's, so a
view's embedding does not depend on the dataset that it is in."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx
import onnxruntime

from tta_lib.data.photos import varied_photos
from tta_lib.data.views import ViewRecipe, make_views


def calibration_batches(image_size: int, views: int) -> list[np.ndarray]:
    photos = varied_photos().items()
    return [make_views(photo, name, ViewRecipe(views), image_size)[0] for name, photo in photos]


def inner_values(
    model: onnx.ModelProto, names: Iterable[str], batches: Sequence[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """The tensors of these names, for each batch."""
    names, probe = sorted(names), onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    session = onnxruntime.InferenceSession(
        probe.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    for pixels in batches:
        yield dict(zip(names, session.run(names, {"pixels": pixels}), strict=True))
