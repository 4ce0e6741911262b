"""Images in and labels out, with no bank."""

from tta_lib.classify.classifier import Classifier

__all__ = ["Classifier"]
