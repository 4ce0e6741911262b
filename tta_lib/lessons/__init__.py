"""What the notebooks stand on: parameters, a profile's data, and saving what they show."""

from tta_lib.lessons.lesson import Lesson, open_lesson
from tta_lib.lessons.output import say, show_source

__all__ = ["Lesson", "open_lesson", "say", "show_source"]
