"""Pictures of an example photo's views, cut again from the boxes in its bank."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from tta_lib.bank.bank import Bank
from tta_lib.data.photos import example_photo, varied_photos
from tta_lib.report.style import BLUE, GREY, RED, SKY, fixed_page, panels, short, styled
from tta_lib.report.view_analysis import view_logits
from tta_lib.support.errors import unknown


def photo_bank(photos: Bank, name: str) -> Bank:
    """The one-image bank of a named example photo."""
    names = [PurePosixPath(path).stem for path in photos.paths]
    if name not in names:
        raise unknown("photo", name, names)
    return photos.take([names.index(name)])


def _crop(photo: Image.Image, box: Sequence[float]) -> Image.Image:
    left, right = sorted([box[0] * photo.width, box[2] * photo.width])
    crop = photo.crop((left, box[1] * photo.height, right, box[3] * photo.height)).resize(
        (224, 224)
    )
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if box[0] > box[2] else crop


def _bare(ax: Axes) -> None:
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def _outline(ax: Axes, box: Sequence[float], colour: str, width: float) -> None:
    """`box` is in shares of the picture that `ax` shows."""
    left, top, right, bottom = box
    look: dict[str, Any] = {"fill": False, "transform": ax.transAxes, "clip_on": False}
    ax.add_patch(
        Rectangle((left, 1 - top), right - left, top - bottom, ec=colour, lw=width, **look)
    )


def _draw_views(axes: Sequence[Axes], bank: Bank, views: Sequence[int]) -> None:
    """Where `views` lie in the photo, on the first axes; then each of them with its answer."""
    assert bank.boxes is not None
    photo, boxes = example_photo(PurePosixPath(bank.paths[0]).stem), bank.boxes[0].tolist()
    confidences, answers = view_logits(bank, 0, "cpu").softmax(dim=1).max(dim=1)
    for ax in axes:
        _bare(ax)
    axes[0].imshow(photo)
    for ax, view in zip(axes[1:], views, strict=False):
        _outline(axes[0], boxes[view], "white", 1.2)
        ax.imshow(_crop(photo, boxes[view]))
        right_answer = bool(answers[view] == bank.labels[0])
        answer = f"{'✓' if right_answer else '✗'} {short(bank.class_names[answers[view]], 15)}"
        text = f"{answer}\nview {view}, {confidences[view]:.0%}"
        ax.set_title(text, color=BLUE if right_answer else RED, fontsize=12)


@styled()
def view_rows(bank: Bank, rows: Mapping[str, Sequence[int]], title: str) -> Figure:
    """For each row of view numbers: where they lie in the photo, then each with its answer."""
    shown = {name: [int(view) for view in views][:6] for name, views in rows.items()}
    columns = 1 + max(map(len, shown.values()))
    figure, axes = panels(columns * len(shown), title, (1.95, 2.15), columns)
    for start, (name, views) in zip(range(0, len(axes), columns), shown.items(), strict=True):
        _draw_views(axes[start : start + columns], bank, views)
        axes[start].set_title(name, fontweight="bold")
    return figure


@styled()
def view_page(
    bank: Bank, costs: Mapping[int, float], kept: Sequence[int], title: str, caption: str
) -> Figure:
    """The photo with every `kept` view marked, beside at most six views and their costs."""
    assert bank.boxes is not None
    figure = fixed_page((11, 6.4), caption)
    figure.suptitle(title)
    corners = [(0.44 + 0.185 * (i % 3), 0.53 - 0.39 * (i // 3)) for i in range(len(costs))]
    places = [(0.02, 0.12, 0.4, 0.7), *((x, y, 0.17, 0.26) for x, y in corners)]
    axes = [figure.add_axes(place) for place in places]
    _draw_views(axes, bank, list(costs))
    for view in kept:
        _outline(axes[0], bank.boxes[0, view].tolist(), SKY, 2.5)
    axes[0].set_xlabel("Thick blue: the views that are kept.\nThin white: any others on this page.")
    for ax, (view, cost) in zip(axes[1:], costs.items(), strict=True):
        ax.set_xlabel(f"cost {cost:.4g}", fontsize=12)
        if view in kept:
            _outline(ax, (0, 0, 1, 1), SKY, 4)
    return figure


@styled()
def two_ways_to_adapt() -> Figure:
    """A diagram of test-time adaptation, with no result in it."""
    photo, others = example_photo("cat-small-object"), varied_photos()
    crops = [(0.05, 0.0, 0.5, 0.6), (0.1, 0.25, 0.9, 0.95), (0.5, 0.1, 1.0, 0.8)]
    rows = {
        "Look again: classify many crops, and trust the best (RTA)": [
            _crop(photo, b) for b in crops
        ],
        "Remember: learn from the images that came before (SURE)": [
            _crop(others[name], (0.15, 0, 0.85, 1)) for name in ("coffee", "cat", "rocket")
        ],
    }
    figure, (page,) = panels(
        1, "Test-time adaptation: two ways to do better, with no labels", (11, 4)
    )
    page.set(xlim=(0, 1), ylim=(0, 1))
    page.axis("off")

    def place(image: Image.Image, left: float, bottom: float, width: float, height: float) -> None:
        ax = page.inset_axes((left, bottom, width, height))
        ax.imshow(image)
        ax.axis("off")

    place(photo, 0.01, 0.3, 0.2, 0.4)
    page.text(0.11, 0.27, "A test image, unlike\nthose the model knows", ha="center", va="top")
    arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 2}
    for (title, images), bottom in zip(rows.items(), (0.56, 0.06), strict=True):
        page.text(0.5, bottom + 0.35, title, ha="center", color=BLUE, fontweight="bold")
        for column, image in enumerate(images):
            place(image, 0.3 + 0.135 * column, bottom, 0.13, 0.32)
        middle, near = bottom + 0.16, 0.47 + 0.3 * (bottom - 0.31)
        page.annotate("", (0.29, middle), (0.22, near), arrowprops=arrow)
        page.annotate("", (0.79, near), (0.71, middle), arrowprops=arrow)
    box = {"boxstyle": "round,pad=0.6", "fc": "#DCEBF7", "ec": BLUE}
    page.text(
        0.89,
        0.47,
        "The same model,\nand perhaps a\nbetter answer",
        ha="center",
        va="center",
        bbox=box,
    )
    return figure
