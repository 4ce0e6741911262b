"""Figures of a user's own images and of the mistakes made on them."""

import textwrap
from collections.abc import Mapping, Sequence

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from tta_lib.data.dataset import Dataset
from tta_lib.data.images import open_image
from tta_lib.report.style import panels, short, styled
from tta_lib.support.text_files import readable


def _wrapped(caption: str) -> str:
    """Names often differ only at their ends, so none is cut."""
    return "\n".join(textwrap.fill(readable(line), 22) for line in caption.split("\n"))


@styled()
def image_grid(dataset: Dataset, captions: Mapping[str, str], title: str) -> Figure:
    """Up to 24 images, as the backbone gets them. `captions` maps a path to its text."""
    shown = [(path, _wrapped(caption)) for path, caption in list(captions.items())[:24]]
    title += f" (the first {len(shown)} of {len(captions):,})" * (len(shown) < len(captions))
    lines = max(caption.count("\n") + 1 for _, caption in shown)
    figure, axes = panels(len(shown), title, (2.3, 2.3 + 0.22 * lines), columns=6)
    for ax, (path, caption) in zip(axes, shown, strict=True):
        image = open_image(dataset.file(path), dataset.exif_rotation)
        image.thumbnail((224, 224))
        ax.imshow(image)
        ax.set_title(caption, fontsize=11)
        ax.axis("off")
    return figure


@styled()
def confusion_matrix(
    predictions: Mapping[str, pd.DataFrame], class_names: Sequence[str], title: str
) -> Figure:
    """A panel for each table of `Comparison.predictions`. Beyond 12 classes, the most confused."""
    every = pd.concat(predictions.values())
    mistakes = every[~every["correct"]]
    involved = pd.concat([mistakes["label"], mistakes["prediction"]]).value_counts().index
    classes = sorted(list(dict.fromkeys([*involved, *every["label"]]))[:12])
    names = [textwrap.fill(short(class_names[label], 22), 22) for label in classes]
    side = 2.6 + 0.42 * len(classes)
    figure, axes = panels(len(predictions), title, (side, side), columns=2, sharey=True)
    for ax, (name, table) in zip(axes, predictions.items(), strict=True):
        rows = table[table["label"].isin(classes)]
        answers = rows["prediction"].where(rows["prediction"].isin(classes), -1)
        counts = pd.crosstab(rows["label"], answers).reindex(index=classes, columns=[*classes, -1])
        ticks = {"xticklabels": [*names, "any other"], "yticklabels": names}
        counts = counts.where(counts > 0)
        sns.heatmap(counts, vmin=0, cmap="Blues", annot=True, fmt=".0f", cbar=False, ax=ax, **ticks)
        ax.set(title=name, xlabel="answer", ylabel="", facecolor="#F5F5F5")
        ax.tick_params(axis="y", rotation=0)
        ax.grid(False)
    axes[0].set_ylabel("true class")
    return figure
