"""The lessons' exercises and explorers."""

from tta_lib.course.checking import check, check_prediction
from tta_lib.course.explorers import GraphExplorer, ViewExplorer

__all__ = ["GraphExplorer", "ViewExplorer", "check", "check_prediction"]
