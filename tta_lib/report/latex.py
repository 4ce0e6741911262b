"""A table as LaTeX floats that fit a page, with no package needed."""

import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd

from tta_lib.report.tables import Bold, latex_text

# In characters of \footnotesize, for the text block of LaTeX's article.
_PAGE_WIDTH, _PAGE_LINES, _GUTTER = 72, 42, 2
_NAME_WIDTH, _HEADING_WIDTH = 22, 11
# In a narrower column, it shrinks if the document has graphicx.
_BOXED = r"""\sbox0{%s}%%
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\medskip
"""


def _lines(value: object, width: int) -> list[str]:
    return textwrap.wrap(str(value), width) or [""]


def _length(text: str) -> float:
    return len(text) + 0.6 * sum(letter.isupper() or letter in "mw%&" for letter in text)


def _cell(value: object, width: int) -> str:
    lines = [latex_text(line) for line in _lines(value, width)]
    text = lines[0] if len(lines) == 1 else r"\shortstack[l]{%s}" % r"\\".join(lines)  # noqa: UP031
    return rf"\textbf{{{text}}}" if isinstance(value, Bold) else text


def _runs(sizes: Sequence[float], room: float) -> Iterator[range]:
    """Consecutive indices, as many at a time as fit."""
    start = 0
    for end in range(1, len(sizes) + 1):
        if end == len(sizes) or sum(sizes[start : end + 1]) > room:
            yield range(start, end)
            start = end


def floats(table: pd.DataFrame, caption: str, label: str, names: int = 1) -> str:
    """The first `names` columns say what a row is. A wide table is cut into parts, each with those,
    and a long one goes on in further floats."""
    body = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    longest = [max(len(str(row[c])) for row in body) for c in range(table.shape[1])]
    wraps = [min(max(length, _HEADING_WIDTH), _NAME_WIDTH + 4) for length in longest]
    wraps[:names] = [_NAME_WIDTH] * names
    rows = [list(table.columns), *body]
    wrapped = [list(map(_lines, row, wraps)) for row in rows]
    widths = [
        _GUTTER + max(_length(line) for row in wrapped for line in row[c])
        for c in range(len(wraps))
    ]
    room, blocks = _PAGE_LINES - len(caption) / _PAGE_WIDTH * 1.3, []
    for part in _runs(widths[names:], _PAGE_WIDTH - sum(widths[:names])):
        columns = [*range(names), *(names + c for c in part)]
        heights = [max(len(row[c]) for c in columns) for row in wrapped]
        lines = [" & ".join(_cell(row[c], wraps[c]) for c in columns) + r" \\" for row in rows]
        for some in _runs(heights[1:], room - heights[0] - 1):
            start = rf"\begin{{tabular}}{{{'l' * names}{'r' * len(part)}}}"
            inside = [start, r"\hline", lines[0], r"\hline", *(lines[1 + r] for r in some)]
            text = _BOXED % "\n".join([*inside, r"\hline", r"\end{tabular}"])
            blocks.append((text, 1 + heights[0] + sum(heights[1 + r] for r in some)))
    pages = []
    for number, some in enumerate(_runs([height for _, height in blocks], room)):
        heading = rf"\caption{{{latex_text(caption)}}}\label{{{label}}}"
        heading = rf"Table~\ref{{{label}}}, continued.\par" if number else heading
        pages.append(
            f"\\begin{{table}}[htbp]\n\\centering\n{heading}\n"
            "\\smallskip\\footnotesize\\setlength{\\tabcolsep}{4pt}\n"
            f"{''.join(blocks[index][0] for index in some)}\\end{{table}}\n"
        )
    return "\n".join(pages)
