"""Showing a sentence, a table or an animation in a notebook."""

import base64
import html
import inspect
from typing import Any

import pandas as pd
from IPython.display import HTML, Markdown, display

from tta_lib.report import tables


def say(text: str) -> None:
    """Show a sentence that was computed from this run, so that it stays true."""
    display(Markdown("> " + text.replace("<", "&lt;").replace("$", "<span>$</span>")))


def show_source(*objects: Any) -> None:
    """Show the library's own code."""
    code = "\n\n".join(inspect.cleandoc("\n" + inspect.getsource(each)) + "\n" for each in objects)
    home = objects[0].__module__.replace(".", "/")
    display(Markdown(f"From `{home}.py`:\n\n```python\n{code}```"))


def show_table(table: pd.DataFrame) -> None:
    """With each value and its 95% interval in one cell."""
    display(HTML(tables.to_html(tables.for_reading(table))))


def show_animation(gif: bytes, description: str) -> None:
    """As HTML, which every front end and site builder shows."""
    source = f"data:image/gif;base64,{base64.b64encode(gif).decode()}"
    display(HTML(f'<img src="{source}" width="900" alt="{html.escape(description)}">'))
