"""The little that a notebook needs to read its parameters and save its results."""

from functools import partial

from tta_lib.lessons.lesson import Lesson, open_lesson
from tta_lib.lessons.output import say, show_source
from tta_lib.lessons.walkthrough import open_walkthrough
from tta_lib.moves import moved

__all__ = ["Lesson", "open_lesson", "open_walkthrough", "say", "show_source"]

__getattr__ = partial(moved, __name__)
