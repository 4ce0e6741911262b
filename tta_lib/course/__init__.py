"""What a lesson needs: showing and saving a result, exercise checkers and explorers."""

from tta_lib.course.checking import check, check_prediction
from tta_lib.course.explorers import GraphExplorer, ViewExplorer
from tta_lib.course.labeller import Labeller
from tta_lib.course.saver import Saver
from tta_lib.course.showing import (
    naming_parameters,
    recorded,
    say,
    show_animation,
    show_source,
    show_table,
)

__all__ = [
    "GraphExplorer",
    "Labeller",
    "Saver",
    "ViewExplorer",
    "check",
    "check_prediction",
    "naming_parameters",
    "recorded",
    "say",
    "show_animation",
    "show_source",
    "show_table",
]
