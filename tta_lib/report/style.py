"""One look for every figure: large type, colour-blind-safe colours, and its provenance."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from cycler import cycler
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from PIL import Image

from tta_lib.bank.bank import Bank
from tta_lib.support.runtime import in_notebook

# Okabe and Ito's palette. Series also differ in marker, so colour is never the only cue.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = COLOURS = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#555555",
)  # fmt: skip
_DPI = {"png": 100, "pdf": 72}  # in a PDF, only photos and dense clouds of dots are pixels
MARKERS = "osD^vPX"
# Fonts for the scripts that the usual one lacks, as far as they are installed.
_OTHER_SCRIPTS = "CJK|Hiragino Sans|PingFang|Yu Gothic|YaHei|Malgun|Arial Unicode|IPA.*Gothic"
_FONTS = sorted({f.name for f in fontManager.ttflist if re.search(_OTHER_SCRIPTS, f.name)})
_SETTINGS: dict[Any, Any] = {
    "font.family": ["sans-serif", *_FONTS],
    "font.size": 13,
    "axes.titlesize": 13,
    "figure.titlesize": 16,
    "figure.titleweight": "bold",
    "figure.labelsize": 13,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.axisbelow": True,
    "grid.color": "#DDDDDD",
    "legend.frameon": False,
    "lines.linewidth": 2.2,
    "text.parse_math": False,  # a class name may hold dollar signs
    "text.usetex": False,
    "pdf.fonttype": 42,  # TrueType, as many venues refuse Type 3
}

if in_notebook():
    # This starts the notebook's backend. Inside `styled`, the end of the block would undo its
    # settings, and no later figure would show.
    pyplot.draw_if_interactive()


def styled() -> Any:
    """A context manager or decorator that applies the look, and leaves the user's own alone."""
    return matplotlib.rc_context(_SETTINGS)


def panels(
    count: int, title: str, size: tuple[float, float] = (4.2, 3.6), columns: int = 4, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """A titled figure with `count` panels of about `size` inches, in even rows."""
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    width = max(11.0, size[0] * columns)
    # A notebook shows the figures that pyplot knows of. Elsewhere they would only pile up.
    make: Any = pyplot.figure if in_notebook() else Figure
    figure = make(figsize=(width, size[1] * rows + 0.8), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(width * 7)))
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for index in range(count, len(axes)):
        axes[index].remove()
        axes[index - columns].tick_params(labelbottom=True)
    return figure, axes[:count]


def legend_below(figure: Figure, axes: Iterable[Axes]) -> None:
    """One entry for each label in any panel."""
    drawn = (zip(*ax.get_legend_handles_labels(), strict=True) for ax in axes)
    handles = {label: handle for pairs in drawn for handle, label in pairs}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4)


def short(text: str, width: int = 18) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def backbone_label(name: str, is_vision_language: bool) -> str:
    return name if is_vision_language else f"{name} (not CLIP)"


def provenance(about: Bank | Iterable[Bank]) -> str:
    """Backbone, data and sample size, for a caption."""
    by_backbone: dict[str, list[str]] = {}
    for bank in [about] if isinstance(about, Bank) else about:
        views = f" x {bank.views} views" if bank.views > 1 else ""
        model = backbone_label(bank.backbone, bank.from_vision_language_model)
        by_backbone.setdefault(model, []).append(
            f"{bank.name}: {len(bank):,} image{'s' * (len(bank) > 1)}{views}"
        )
    return " ".join(f"Backbone {name}. {'; '.join(data)}." for name, data in by_backbone.items())


@contextmanager
def _quiet_about_glyphs() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def add_caption(figure: Figure, caption: str) -> None:
    """Settle the layout, then write below it. Saving grows the picture to take the caption in."""
    with styled(), _quiet_about_glyphs():
        with warnings.catch_warnings(record=True, action="always") as caught:
            figure.draw_without_rendering()
        if any("missing from font" in str(each.message) for each in caught):
            caption += (
                " Some letters are boxes, since no installed font has them. Install one that "
                "does, such as Noto Sans CJK, and clear matplotlib's font cache."
            )
        figure.set_layout_engine("none")
        for legend in figure.legends:  # or it would follow the picture's edge onto the caption
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        text = textwrap.fill(caption, int(figure.get_figwidth() * 11))
        lowest = (figure.get_tightbbox().y0 - 0.12) / figure.get_figheight()
        figure.text(0.5, lowest, text, ha="center", va="top", fontsize=11.5, color="#333333")


def save(figure: Figure, caption: str, stem: Path) -> None:
    add_caption(figure, caption)
    for kind in _DPI:
        stem.with_suffix(f".{kind}").write_bytes(render(figure, kind))


def fixed_page(size: tuple[float, float], caption: str) -> Figure:
    """A figure that is laid out by hand, so that it is quick to draw and does not shift."""
    figure = Figure(figsize=size)
    text = textwrap.fill(caption, int(size[0] * 10.5))
    figure.text(0.5, 0.015, text, ha="center", va="bottom", fontsize=11.5, color="#333333")
    return figure


def render_quickly(figure: Figure) -> bytes:
    """A `fixed_page` as a PNG."""
    buffer = io.BytesIO()
    with styled(), _quiet_about_glyphs():
        figure.savefig(buffer, format="png", dpi=_DPI["png"], pil_kwargs={"compress_level": 2})
    return buffer.getvalue()


def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    undated = {"CreationDate": None} if kind == "pdf" else {}  # so a rerun gives the same bytes
    with styled(), _quiet_about_glyphs():
        figure.savefig(buffer, format=kind, dpi=_DPI[kind], bbox_inches="tight", metadata=undated)
    if kind == "png":  # a palette makes it a third of the size
        picture, buffer = Image.open(buffer).convert("RGB"), io.BytesIO()
        has_photos = any(len(i.get_shape()) == 3 for ax in figure.axes for i in ax.images)
        method = Image.Quantize.MEDIANCUT if has_photos else Image.Quantize.MAXCOVERAGE
        picture.quantize(method=method).save(buffer, "PNG", optimize=True)
    return buffer.getvalue()
