"""Running methods along streams, and the statistics of what they predict."""

from tta_lib.evaluate.comparison import Comparison, compare, method_for
from tta_lib.evaluate.metrics import (
    Interval,
    accuracy_interval,
    calibration_error,
    paired_difference,
)
from tta_lib.evaluate.streams import stream_order
from tta_lib.evaluate.training import base_logits, train_regressor, without_images_of
from tta_lib.evaluate.view_analysis import (
    describe_views,
    mean_by_image,
    view_logits,
    wrong_label_wins,
)

__all__ = [
    "Comparison",
    "Interval",
    "accuracy_interval",
    "base_logits",
    "calibration_error",
    "compare",
    "describe_views",
    "mean_by_image",
    "method_for",
    "paired_difference",
    "stream_order",
    "train_regressor",
    "view_logits",
    "without_images_of",
    "wrong_label_wins",
]
