"""A table as a spreadsheet exports it: any separator, empty rows, a title, a header or none."""

import csv
import io
import re
from pathlib import Path

import pandas as pd

from tta_lib.data.lines import tidy_name
from tta_lib.support.errors import TTAError, first_line

# A heading, in lower case and without spaces, - or _. The likelier ones come first.
NAME_HEADINGS = (
    "classname labelname categoryname displayname name names class classes label labels "
)
NAME_HEADINGS += "category categories breed species target description"
ID_HEADINGS = "wnid synset folder classid labelid categoryid classindex id index idx no number code"


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def column_headed(table: pd.DataFrame, headings: str) -> str | None:
    return next((name for name in headings.split() if name in table), None)


def read_cells(text: str, path: Path) -> pd.DataFrame:
    """Every cell as tidy text, without empty rows and columns. The index is the row's number."""
    text = re.sub(r'\A"?sep=."?\n', "\n", text)  # Excel's hint
    lines = re.sub(r'"[^"]*"', "", text[:100_000]).split("\n")
    separator = max("\t;|,", key=lambda each: sum(each in line.strip() for line in lines))
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            names=range(1 + max(line.count(separator) for line in text.split("\n"))),
            dtype=str,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        )
    except (ValueError, csv.Error) as error:
        raise TTAError(f"{path} is not a whole table ({first_line(error)}).") from None
    cells = cells.fillna("").map(tidy_name).rename(index=lambda row: row + 1)
    return cells.loc[(cells != "").any(axis=1), (cells != "").any()]


def below_header(cells: pd.DataFrame, headings: str) -> pd.DataFrame | None:
    """The rows under the header, which names the columns. None if no early row has a heading."""
    top = cells.head(10).map(heading)
    is_wide = (top != "").sum(axis=1) >= min(2, cells.shape[1])  # a title fills one cell
    found = top[is_wide].head(1 if cells.shape[1] > 1 else 3)
    found = found[found.isin(headings.split()).any(axis=1)]
    if found.empty:
        return None
    names = found.iloc[0].where(~found.iloc[0].duplicated(), found.columns.astype(str))
    rows = cells[cells.index > found.index[0]].set_axis(list(names), axis=1)
    return rows[(rows.map(heading) != list(names)).any(axis=1)]  # a header may be repeated


def without_title(cells: pd.DataFrame) -> pd.DataFrame:
    return cells[((cells != "").sum(axis=1) > 1).cummax()]


def as_key(cell: object) -> str:
    """One spelling for a number, which a spreadsheet may write as 01 or 1.0."""
    text = str(cell).strip()
    return str(int(found[1])) if (found := re.fullmatch(r"(\d{1,18})(\.0*)?", text)) else text
