"""Running methods along streams, and the statistics of what they predict."""

from functools import partial

from tta_lib.evaluate.average_precision import mean_average_precision
from tta_lib.evaluate.comparison import compare, method_for
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    calibration_error,
    paired_difference,
)
from tta_lib.evaluate.results import Comparison
from tta_lib.evaluate.streams import stream_order
from tta_lib.moves import moved

__all__ = [
    "Comparison",
    "Interval",
    "accuracy_interval",
    "base_logits",
    "calibration_error",
    "compare",
    "describe_views",
    "mean_average_precision",
    "mean_by_image",
    "method_for",
    "paired_difference",
    "predict_folder",
    "regression_rows",
    "stream_order",
    "sweep",
    "train_regressor",
    "view_logits",
    "without_images_of",
    "wrong_label_wins",
]

__getattr__ = partial(moved, __name__)
