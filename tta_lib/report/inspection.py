"""What a dataset looks like to us, before any time is spent on it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd

from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.data.dataset import UNLABELLED, Dataset
from tta_lib.data.prompts import BASIC_TEMPLATE, fill_template
from tta_lib.encode.cost import bank_bytes, describe_cost, encoding_seconds
from tta_lib.encode.survey import survey_images
from tta_lib.support.text_files import any_names


@dataclass(frozen=True)
class Inspection:
    """Print it for the whole report."""

    summary: str
    classes: pd.DataFrame  # the label mapping, for the classes that have images
    unreadable: list[str]
    duplicates: list[str]
    cost: str

    @any_names()
    def __str__(self) -> str:
        parts = [self.summary, *([self.classes.to_string(index=False)] * (len(self.classes) > 0))]
        for title, lines in (("Unreadable", self.unreadable), ("Duplicates", self.duplicates)):
            parts.append("\n  ".join([f"{title}: {len(lines) or 'none'}", *lines]))
        return "\n\n".join([*parts, self.cost])


@any_names()
def _label_mapping(dataset: Dataset) -> pd.DataFrame:
    counts: Counter[int] = Counter()
    examples: dict[int, str] = {}
    for row, path in enumerate(dataset.paths):
        labels = dataset.labels[row]
        for label in labels if isinstance(labels, list) else [labels]:
            counts[label] += 1
            examples.setdefault(label, path)
    rows = [
        (label, name, counts[label], examples[label], fill_template(BASIC_TEMPLATE, name))
        for label, name in enumerate(dataset.class_names)
        if counts[label]
    ]
    return pd.DataFrame(rows, columns=["label", "class", "images", "first image", "prompt"])


def inspect_dataset(
    dataset: Dataset, backbone: str = "ViT-B/16", views: int = 64, progress: bool = False
) -> Inspection:
    """Decode and hash every image. `backbone` only sets the estimate of cost; it is not loaded."""
    survey, mapping = survey_images(dataset, progress), _label_mapping(dataset)
    copies = defaultdict(list)
    for sha256, *image in zip(
        survey.hashes, survey.readable.paths, survey.readable.labels, strict=True
    ):
        copies[sha256].append(image)
    duplicates = [
        " = ".join(str(path) for path, _ in group)
        + " (with different labels)" * (len({str(n) for _, n in group if n != UNLABELLED}) > 1)
        for group in copies.values()
        if len(group) > 1
    ]
    summary = (
        f"{dataset.name} ({dataset.layout}): {len(dataset):,} images and "
        f"{len(dataset.class_names):,} classes, {len(mapping):,} of them with images. "
        f"EXIF rotation is {'honoured' if dataset.exif_rotation else 'ignored, as in the papers'}."
    )
    if dataset.layout == "ImageNet" and len(mapping) < len(dataset.class_names):
        summary += "\nFor a task over only those, pass --classes a file of their WordNet ids."
    if dataset.benchmark:
        benchmark = BENCHMARKS[dataset.benchmark]
        summary += f"\nThe papers' {benchmark.name} has {benchmark.images:,} images "
        summary += f"and {benchmark.classes:,} classes."
    total = len(survey.readable) * views
    cost = describe_cost(encoding_seconds(backbone, total), bank_bytes(backbone, total))
    cost = f"Encoding {views} views of each image with {backbone} takes {cost}."
    return Inspection(summary, mapping, list(survey.problems.values()), duplicates, cost)
