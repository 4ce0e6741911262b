"""Labelling the images that are asked about, with a click for each."""

import html
import io
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets
import pandas as pd

from tta_lib.bank import Bank
from tta_lib.data import Dataset
from tta_lib.data.images import open_image
from tta_lib.data.known import NONE_OF_THESE, read_known
from tta_lib.evaluate.building import check_memory
from tta_lib.methods.ours.collection import Collection
from tta_lib.methods.ours.few_labels import FewLabels
from tta_lib.report.tables import to_csv
from tta_lib.support.errors import TTAError
from tta_lib.support.files import write_atomically
from tta_lib.support.text_files import any_names, read_text, readable

HEADER = "path,label,ask"  # `ask` tells `tta evaluate` that these are no random sample
_SIDE, _MOST_SHOWN = 170, 10


def _text(words: str) -> str:
    # The classes tell MathJax to leave dollar signs alone.
    style = 'class="tex2jax_ignore mathjax_ignore" style="line-height:1.3;overflow-wrap:anywhere"'
    return f"<div {style}>{html.escape(readable(words))}</div>"


class Labeller:
    """A bank's images, as `dataset` has them. Each answer goes to the CSV `file` at once."""

    def __init__(self, bank: Bank, dataset: Dataset, file: str | Path, count: int = 10) -> None:
        self._bank, self._dataset, self._count = bank, dataset, count
        self._file, self._names = Path(file).expanduser(), [*bank.class_names, NONE_OF_THESE]
        known = self._saved()
        check_memory("collection", {}, len(bank.class_names), len(bank))
        self._method = FewLabels(Collection(bank.text_features, bank.logit_scale), bank.centres())
        self._found = self._method.probabilities(known)
        self.status, self.more = ipywidgets.HTML(), ipywidgets.Button(description="Ask for more")
        self.asked, self.changed = (
            ipywidgets.HBox(layout={"flex_flow": "row wrap"}) for _ in range(2)
        )
        self.more.on_click(lambda _: self._reporting(self._ask))
        self.widget = ipywidgets.VBox([self.asked, self.more, self.status, self.changed])
        self._reporting(self._ask)

    def _reporting(self, work: Callable[..., str], *arguments: Any) -> None:
        """A notebook hides what a button raises."""
        try:
            self.status.value = _text(work(*arguments))
        except (TTAError, OSError) as error:
            self.status.value = _text(f"That failed. {error}")

    def _saved(self) -> dict[int, int]:
        """Read each time, since the file may be edited by hand in between."""
        if not self._file.exists():
            return {}
        if read_text(self._file).partition("\n")[0].replace('"', "").strip() != HEADER:
            raise TTAError(f"{self._file} does not start with {HEADER}. Give a new file's name.")
        rows = {path: row for row, path in enumerate(self._bank.paths)}
        known = read_known(self._file, self._bank.paths, self._bank.class_names).labels
        return {rows[path]: label for path, label in known.items()}

    def _card(self, row: int, words: str, controls: Iterable[Any] = ()) -> ipywidgets.Widget:
        picture, path = io.BytesIO(), self._bank.paths[row]
        image = open_image(self._dataset.file(path), self._dataset.exif_rotation)
        image.thumbnail((2 * _SIDE, 2 * _SIDE))
        image.save(picture, "JPEG")
        size = {"width": f"{_SIDE}px", "height": f"{_SIDE}px", "object_fit": "contain"}
        shown = ipywidgets.Image(value=picture.getvalue(), format="jpeg", layout=size)
        parts = [shown, *controls, ipywidgets.HTML(_text(words))]
        return ipywidgets.VBox(parts, layout={"width": f"{_SIDE + 10}px", "margin": "4px"})

    def _question(self, row: int) -> ipywidgets.Widget:
        """The likeliest names as buttons. The list below has them all, and shows the answer."""
        wide, last = {"width": f"{_SIDE}px"}, len(self._names) - 1
        options = sorted((name, label) for label, name in enumerate(self._names))
        chosen = ipywidgets.Dropdown(options=[("another…", -1), *options], value=-1, layout=wide)
        buttons = {}
        for label in [*self._found[row, :last].topk(min(3, last)).indices.tolist(), last]:
            name = self._names[label]
            buttons[label] = ipywidgets.Button(description=name, tooltip=name, layout=wide)
            buttons[label].on_click(partial(lambda n, _: setattr(chosen, "value", n), label))

        def answer() -> str:
            if (label := chosen.value) < 0:
                return "Nothing has changed. Choose a name."
            try:
                report = self._learn(row, label)
            except (TTAError, OSError):
                chosen.value = -1  # so that the same click can be tried again
                raise
            for own, button in buttons.items():
                button.button_style = "success" if own == label else ""
            return report

        chosen.observe(lambda _: self._reporting(answer), "value")
        return self._card(row, self._bank.paths[row], [*buttons.values(), chosen])

    def _ask(self) -> str:
        self._found = self._method.probabilities(known := self._saved())
        rows = self._method.ask(known, self._found, self._count)
        self.asked.children, self.changed.children = list(map(self._question, rows)), []
        advice = "Click the right name under each image." if rows else "Every image has one."
        return f"Labels so far: {len(known)}. {advice}"

    @any_names()
    def _learn(self, row: int, label: int) -> str:
        known, names = self._saved() | {row: label}, self._names
        rows = [(self._bank.paths[image], names[own], "yes") for image, own in known.items()]
        table = to_csv(pd.DataFrame(rows, columns=HEADER.split(",")))
        write_atomically(self._file, table.encode(errors="surrogateescape"))
        before, self._found = self._found.argmax(dim=1), self._method.probabilities(known)
        after = self._found.argmax(dim=1)
        moved = [each for each in (before != after).nonzero()[:, 0].tolist() if each not in known]
        self.changed.children = [
            self._card(each, f"{names[before[each]]} → {names[after[each]]}")
            for each in moved[:_MOST_SHOWN]
        ]
        rest = f" The first {_MOST_SHOWN} are below." * (len(moved) > _MOST_SHOWN)
        return (
            f"Saved to {self._file}. Labels so far: {len(known)}. "
            f"Other images that this answer changed: {len(moved)}.{rest}"
        )
