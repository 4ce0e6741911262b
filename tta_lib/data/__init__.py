"""Images, dataset layouts, views and prompts."""

from tta_lib.data.dataset import Dataset
from tta_lib.data.fetch import fetch_dataset
from tta_lib.data.imagenet import imagenet_names
from tta_lib.data.known import with_known
from tta_lib.data.layouts import load_dataset, open_dataset, unlabelled_dataset
from tta_lib.data.photos import example_photo
from tta_lib.data.prompts import fill_template, load_templates
from tta_lib.data.views import ViewRecipe, make_views, small_object

__all__ = [
    "Dataset",
    "ViewRecipe",
    "example_photo",
    "fetch_dataset",
    "fill_template",
    "imagenet_names",
    "load_dataset",
    "load_templates",
    "make_views",
    "open_dataset",
    "small_object",
    "unlabelled_dataset",
    "with_known",
]
