"""Figures with sliders. Where nobody is there to move them, they are plain figures."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import ipywidgets
import PIL.Image
import torch
from IPython import get_ipython
from IPython.display import Image, display
from matplotlib.figure import Figure

from tta_lib.bank import Bank
from tta_lib.evaluate import method_for, stream_order
from tta_lib.methods import Selector
from tta_lib.methods.selection import keep_lowest
from tta_lib.methods.sure import Sure
from tta_lib.report import graphs, pictures, style
from tta_lib.report.alt_text import in_words
from tta_lib.report.view_analysis import describe_views, view_logits
from tta_lib.support.runtime import threads

_LATEST = -1  # in place of a class: whichever the latest image was given
_WIDE_LABEL = {"style": {"description_width": "110px"}, "layout": {"width": "400px"}}


def _is_live() -> bool:
    """A notebook's front end offers its keyboard with each cell. papermill and nbclient do not."""
    kernel = getattr(get_ipython(), "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def _slider(kind: Any, label: str, **details: Any) -> Any:
    # Only on release, or a drag would queue a redraw for every value that it passes.
    return kind(description=label, continuous_update=False, **_WIDE_LABEL, **details)


class _Explorer:
    """`controls` are widgets, named after the arguments of `figure`."""

    controls: dict[str, Any]
    to_try: str  # shown only where the controls work

    def figure(self, **values: Any) -> Figure:
        raise NotImplementedError

    def picture(self, **changes: Any) -> bytes:
        """A PNG of the controls' present values, with some `changes`."""
        values = {name: control.value for name, control in self.controls.items()}
        with threads(1):
            return style.render_quickly(self.figure(**(values | changes)))

    def widget(self) -> ipywidgets.Widget:
        image = ipywidgets.Image(value=self.picture(), layout={"max_width": "900px"})
        for control in self.controls.values():
            control.observe(lambda _: setattr(image, "value", self.picture()), "value")
        controls = ipywidgets.HBox(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        return ipywidgets.VBox([controls, image, ipywidgets.HTML(f"<b>Play.</b> {self.to_try}")])

    def show(self) -> None:
        if _is_live():
            display(self.widget())
            return
        figure = self.figure(**{name: control.value for name, control in self.controls.items()})
        display(Image(style.render_quickly(figure), width=900, metadata={"alt": in_words(figure)}))


class GraphExplorer(_Explorer):
    """SURE on a stream of at most `images` images. `options` are SURE's, and set the sliders."""

    to_try = (
        "Click a slider's handle, and step through the stream with the arrow keys. Then raise the "
        "threshold until nothing updates, cut the neighbours to one, or lower the prior count "
        "until a few classes take every image."
    )

    def __init__(self, bank: Bank, seed: int = 0, images: int = 400, **options: Any) -> None:
        self.bank = bank.take(stream_order(len(bank), seed)[:images], views=1)
        self._images, self._fixed = self.bank.features, options
        self._method: Any = None
        self._options: dict[str, Any] = {}
        self._updates = 0
        start: Any = method_for(self.bank, "sure", device="cpu", **options)
        names, count = bank.class_names, len(self.bank)
        priors = sorted({1, 3, 10, 30, 100, 300, 1000, 3000, 10000, 30000, int(start.prior_count)})
        self.controls = {
            "seen": _slider(
                ipywidgets.IntSlider, "images seen", value=count // 2, min=1, max=count
            ),
            "focus": ipywidgets.Dropdown(
                description="around",
                options=[
                    ("the latest answer", _LATEST),
                    *sorted((n, i) for i, n in enumerate(names)),
                ],
                **_WIDE_LABEL,
            ),
            "threshold": _slider(
                ipywidgets.FloatSlider, "threshold", value=start.threshold, max=1, step=0.05
            ),
            "neighbours": _slider(
                ipywidgets.IntSlider,
                "neighbours",
                value=start.k,
                min=1,
                max=min(len(names) - 1, max(30, start.k)),
            ),
            "window": _slider(
                ipywidgets.IntSlider, "window", value=start.window, min=1, max=max(10, start.window)
            ),
            "prior_count": _slider(
                ipywidgets.SelectionSlider,
                "prior count",
                options=priors,
                value=int(start.prior_count),
            ),
        }

    def after(self, seen: int, **options: Any) -> Sure:
        """The method after `seen` images. Going forward continues, and anything else replays."""
        if self._method is None or options != self._options or seen < self._method.views_used:
            self._method = method_for(self.bank, "sure", device="cpu", **(self._fixed | options))
            self._options, self._updates = options, 0
        for views in self._images[self._method.views_used : seen]:
            self._method.step(views)
            self._updates += self._method.trace.updated
        return self._method

    def figure(self, **values: Any) -> Figure:
        seen, focus = values.pop("seen"), values.pop("focus")
        method, names = self.after(seen, **values), self.bank.class_names
        assert method.trace
        truth = names[self.bank.labels[seen - 1]] if not self.bank.multi_label else "several"
        settings = ", ".join(
            f"{name.replace('_', ' ')} {value:g}" for name, value in values.items()
        )
        return graphs.stream_step(
            method,
            names,
            method.trace.label if focus == _LATEST else focus,
            (
                f"After image {seen} (updates so far: {self._updates})",
                f"Image {seen}, truly {style.short(truth.replace('_', ' '))}",
            ),
            f"SURE with {settings}. {style.provenance(self.bank)}",
        )

    def animation(self, frames: int = 12) -> bytes:
        """A GIF of the graph around the class that is updated most, at the controls' settings."""
        options = {n: c.value for n, c in self.controls.items() if n not in ("seen", "focus")}
        with threads(1):
            counts = self.after(len(self.bank), **options).counts
        moments = {1 + (len(self.bank) - 1) * i // max(1, frames - 1) for i in range(frames)}
        first, *rest = (
            PIL.Image.open(io.BytesIO(self.picture(seen=seen, focus=counts.index(max(counts)))))
            for seen in sorted(moments)
        )
        content = io.BytesIO()
        first.save(content, "GIF", save_all=True, append_images=rest, duration=900, loop=0)
        return content.getvalue()


class ViewExplorer(_Explorer):
    """The example photos' views, six at a time, ranked by entropy, a selector or the oracle."""

    PER_PAGE = 6
    to_try = (
        "Page through a photo's views, from the best to the worst. Where does each selector rank "
        "those that show nothing?"
    )

    def __init__(
        self,
        photos: Bank,
        selectors: Mapping[str, Selector],
        first: str = "coffee-small-object",
        keep: float = 0.1,
    ) -> None:
        self.photos, self.keep = photos, keep
        self._views = describe_views(photos, selectors, device="cpu")
        names = [PurePosixPath(path).stem for path in photos.paths]
        rankings = [*((n, n) for n in ("entropy", *selectors)), ("ceiling (oracle)", "label loss")]
        pages = math.ceil(photos.views / self.PER_PAGE)
        self.controls = {
            "image": ipywidgets.Dropdown(
                description="photo",
                options=[(n, i) for i, n in enumerate(names)],
                value=names.index(first),
                **_WIDE_LABEL,
            ),
            "ranking": ipywidgets.Dropdown(
                description="ranked by", options=rankings, **_WIDE_LABEL
            ),
            "page": _slider(ipywidgets.IntSlider, "page", value=1, min=1, max=pages),
        }

    def ranked(self, image: int, ranking: str) -> Sequence[int]:
        """All of an image's views, best first."""
        views = self._views[self._views.image == image]
        return views.sort_values(ranking, kind="stable").view.tolist()

    def figure(self, **values: Any) -> Figure:
        photo, ranking = self.photos.take([values["image"]]), values["ranking"]
        start = self.PER_PAGE * (values["page"] - 1)
        views = self.ranked(values["image"], ranking)[start : start + self.PER_PAGE]
        by = "label loss (oracle)" if ranking == "label loss" else ranking
        shift = "Synthetic shift. " if "small-object" in photo.paths[0] else ""
        own = self._views[self._views.image == values["image"]].set_index("view")
        kept = keep_lowest(torch.tensor(own[ranking].tolist()), self.keep).tolist()
        confidence, answer = (
            view_logits(photo, 0, "cpu")[kept].mean(dim=0).softmax(dim=0).max(dim=0)
        )
        mark = "✓" if answer == photo.labels[0] else "✗"
        return pictures.view_page(
            photo,
            own[ranking][views].to_dict(),
            kept,
            f"Ranks {start + 1} to {start + len(views)} of {photo.views}, by {by}\n"
            f"The best {len(kept)} together: {mark} {photo.class_names[answer]}, {confidence:.0%}",
            f"{shift}The class is model-labelled. {style.provenance(photo)}",
        )
