"""Running methods along streams, and the statistics of what they predict."""

from tta_lib.evaluate.comparison import Comparison, compare, method_for
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    calibration_error,
    paired_difference,
)
from tta_lib.evaluate.streams import stream_order
from tta_lib.evaluate.training import train_regressor

__all__ = [
    "Comparison",
    "Interval",
    "accuracy_interval",
    "calibration_error",
    "compare",
    "method_for",
    "paired_difference",
    "stream_order",
    "train_regressor",
]
