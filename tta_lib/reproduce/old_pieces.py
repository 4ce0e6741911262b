"""The `pieces/` of format 1 held finished rows and no answers, so they become a table apart."""

from pathlib import Path

import pandas as pd

from tta_lib.support.errors import TTAError
from tta_lib.support.files import check_format
from tta_lib.support.text_files import read_json

FOLDER, TABLE = "pieces", "tables/earlier_pieces.csv"


def rows_of_pieces(out: Path) -> pd.DataFrame:
    """Every row of every piece, with the table that it belonged to. The files stay as they are."""
    rows = []
    for path in sorted((out / FOLDER).glob("*.json")):
        check_format(path, "piece", piece := read_json(path), 1)
        try:
            about = {"piece": path.name, "code": piece["made_with"].get("code")}
            rows += [
                {"table": n, **about, **row} for n, own in piece["rows"].items() for row in own
            ]
        except (LookupError, TypeError, AttributeError):
            raise TTAError(f"{path} is damaged. Restore it, or move it away.") from None
    return pd.DataFrame(rows)
