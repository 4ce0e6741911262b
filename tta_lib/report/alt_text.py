"""A figure in words, for a reader who cannot see it."""

from collections.abc import Iterable

from matplotlib.figure import Figure
from matplotlib.text import Text

_MOST = 12  # names of one kind


def _listed(texts: Iterable[Text | str]) -> str:
    """Each once, and without bare numbers, which say little apart from their axis."""
    plain = (each.get_text() if isinstance(each, Text) else each for each in texts)
    words = (" ".join(each.split()) for each in plain if any(map(str.isalpha, each)))
    found = [each for each in dict.fromkeys(words) if "mathdefault" not in each]
    return "; ".join(found[:_MOST]) + "; and more" * (len(found) > _MOST)


def in_words(figure: Figure) -> str:
    """What the figure itself says: its title, axes, series and panels, and then its caption."""
    axes, title = figure.axes, figure.get_suptitle()
    x, y = figure.get_supxlabel(), figure.get_supylabel()
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in axes))]
    ticks = (t for ax in axes for t in [*ax.get_yticklabels(), *ax.get_xticklabels()])
    parts: dict[str, list[Text | str]] = {
        "Horizontal axis": [x, *(ax.get_xlabel() for ax in axes)],
        "Vertical axis": [y, *(ax.get_ylabel() for ax in axes)],
        "It compares": [*(t for legend in legends for t in legend.get_texts()), *ticks],
        "Panels": [ax.get_title() for ax in axes],
        "It reads": [text for ax in axes for text in ax.texts],
    }
    said = [f"{name}: {found}." for name, texts in parts.items() if (found := _listed(texts))]
    captions = (t.get_text() for t in figure.texts if t.get_text() not in (title, x, y))
    whole = " ".join([f"{title or 'A chart'}.", *said, *captions])
    return " ".join(whole.replace("-\n", "-").split())
