"""Running methods along streams, and the statistics of what they predict."""

from tta_lib.evaluate.average_precision import mean_average_precision
from tta_lib.evaluate.building import method_for
from tta_lib.evaluate.comparison import compare
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    calibration_error,
    order_deviation,
    paired_difference,
)
from tta_lib.evaluate.results import Comparison
from tta_lib.evaluate.streams import stream_order
from tta_lib.evaluate.study import Study

__all__ = [
    "Comparison",
    "Interval",
    "Study",
    "accuracy_interval",
    "calibration_error",
    "compare",
    "mean_average_precision",
    "method_for",
    "order_deviation",
    "paired_difference",
    "stream_order",
]
