"""Showing a sentence, a table or an animation in a notebook."""

import base64
import html
import inspect
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from IPython.display import HTML, Markdown, display

from tta_lib.report import tables
from tta_lib.support.errors import TTAError
from tta_lib.support.paths import PROJECT


def say(text: str, **metadata: Any) -> None:
    """Show a sentence that was computed from this run, so that it stays true."""
    shown = Markdown("> " + text.replace("<", "&lt;").replace("$", "<span>$</span>"))
    display(shown, **{"metadata": metadata} if metadata else {})


@contextmanager
def naming_parameters() -> Iterator[None]:
    """Errors and warnings in this block name a lesson's parameters, and not a command's flags."""

    def reworded(message: object) -> str:
        text = str(message).replace("pass --skip-unreadable", "set `skip_unreadable = True`")
        flags = r"--(classes|backbone|prompts|engine|views|min-area|seed)(?: FILE)?"
        return re.sub(flags, lambda flag: f"`{flag[1].replace('-', '_')}`", text)

    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except TTAError as error:
        raise TTAError(reworded(error)) from None
    finally:
        for warning in caught:
            warnings.warn(reworded(warning.message), warning.category, stacklevel=3)


def show_source(*objects: Any) -> None:
    """Show the library's own code."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    home = objects[0].__module__.replace(".", "/")
    display(Markdown(f"From `{home}.py`:\n\n```python\n{code}```"))


def show_table(table: pd.DataFrame) -> None:
    """With each value and its 95% interval in one cell."""
    display(HTML(tables.to_html(tables.for_reading(table))))


def recorded(name: str) -> pd.DataFrame:
    """A table of the recorded run, which had more data than a lesson: "readings", or one of
    outputs/laptop/tables."""
    folder = PROJECT / "outputs" / "laptop"
    return pd.read_csv(folder / ("" if name == "readings" else "tables") / f"{name}.csv")


def show_animation(gif: bytes, description: str) -> None:
    """As HTML, which every front end and site builder shows."""
    source = f"data:image/gif;base64,{base64.b64encode(gif).decode()}"
    display(HTML(f'<img src="{source}" width="900" alt="{html.escape(description)}">'))
