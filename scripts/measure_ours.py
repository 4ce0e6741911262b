"""Measure sure-plus and collection, into outputs/ours: python scripts/measure_ours.py [OTHERS]

With no argument it scores them on each kind of folder. With OTHERS, the folder that
encode_record.py writes, it takes away one rule at a time instead, on validation sets alone.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from tta_lib import Bank, compare, load_bank
from tta_lib.evaluate.metrics import mean_interval, mean_over_datasets
from tta_lib.evaluate.results import GAIN
from tta_lib.evaluate.streams import FOLDERS
from tta_lib.methods.ours import (
    collection,
    confidence,
    relabelling,
    restraint,
    stream_prior,
    sure_plus,
)
from tta_lib.report.tables import to_markdown, write_csv

OUT = Path("outputs/ours")
KINDS = [*FOLDERS, "three-each"]
UNEVEN, IN_RUNS = ["imbalanced", "few-classes", "strays"], ["bursts", "dirichlet", "sorted"]
LEGEND = """# What each rule of `{}` is worth

The first row is the gain on zero-shot, in points. Each other row is what is lost without that rule.
The data is six validation sets on CLIP ViT-B/16, with {:,} images. The mean's 95% interval is over
the sets and kinds. Miscalibration is the mean gap between confidence and accuracy.
[Lesson 06](../lessons/06_beyond_the_papers.ipynb) explains the rules.

"""
_affinities = relabelling.held_out_affinities


def _with_self_votes(points: Any, labels: Any, *rest: Any) -> Any:
    return _affinities(points, labels, *rest) + labels / (rest[0].norm(dim=1) + rest[1])


def _with_no_recent_expert(self: Any, proposals: Any = stream_prior.StreamPrior.proposals) -> Any:
    return proposals(self)[[0, 1, 2, 0]]


# A rule is taken away by options, or by patching (an object, its attribute, a new value).
SHARED_RULES: dict[str, Any] = {
    "belonging": {"reach": 1000},
    "whitening": {"shrinkage": 10**6},
    "relabelling": {"rounds": 0},
    "anchor": {"anchor": 0},
    "no self-votes": (relabelling, "held_out_affinities", _with_self_votes),
    "shared coordinate": (relabelling, "removed_by_centring", lambda *_: 0.0),
    "trust": (relabelling.Images, "trust", lambda *_: 1.0),
    "the text's evenness": (relabelling.Images, "first_evenness", lambda _: 0.0),
    "limit": {"allowance": 1},
    "wider limit": (restraint, "FEW_IMAGES", 10**9),
    "shared doubt": (confidence, "with_shared_doubt", lambda scores, *_: scores),
    "likeness": (confidence, "CLEAR_LIKENESS", 1e-9),
}
RULES: dict[str, dict[str, Any]] = {
    "collection": {
        **SHARED_RULES,
        "damping": {"damping": 1e-6},
        "tilt": {"turning": 0},
        "turning of the tilt": (collection, "TURNING_POINT", -1),
        "neighbours' votes": {"neighbour_weight": 0},
    },
    "sure-plus": {
        **SHARED_RULES,
        "damping": (sure_plus, "DAMPING", 1e-6),
        "tilt": {"balance": 0},
        "tilt of the answer": {"answer_tilt": 0},
        "votes in time": (sure_plus, "stickiness", lambda _: 0.0),
        "bar": {"bar": 0},
        "sticky experts": (stream_prior, "STICKINESS", (0, 0)),
        "recent expert": (stream_prior.StreamPrior, "proposals", _with_no_recent_expert),
        "toll": {"toll": 0},
        "head start": (stream_prior, "HEAD_START", 0.0),
        "barring": (stream_prior, "MOST_OVERRULED", 2),
    },
}


def draws(
    banks: Sequence[Bank], method: Any, kinds: Sequence[str], count: int
) -> Iterator[dict[str, Any]]:
    """A row for each of `count` folders of a kind, or for the one long stream of any other."""
    for place, bank in enumerate(banks):
        for kind in kinds:
            orders = count if kind in (*KINDS, "few-classes") else 1
            if kind == "strays":
                run = compare(
                    bank.subset(240), method, orders=1, strays=banks[place - 1].subset(400)
                )
            else:
                run = compare(bank, method, orders=orders, stream=kind)
            (name,) = run.names
            right, before = (100 * np.nanmean(run.correct(n), axis=1) for n in (name, "zero-shot"))
            sure = 100 * np.nanmean(run.confidence(name), axis=1)
            for draw, images in enumerate(map(len, run.orders)):
                about = {"dataset": bank.name, "kind": kind, "draw": draw, "images": images}
                found = {"gain": right[draw] - before[draw], "too_sure": sure[draw] - right[draw]}
                whole = run.gain(name) if orders == 1 else None
                yield about | found | {"backbone": bank.backbone, "interval": whole}


def _mean(rows: pd.DataFrame) -> pd.Series:
    """Over the datasets, each with the interval of its draws or else of its images."""
    each = [
        mean_interval(own.gain) if len(own) > 1 else own.interval.item()
        for _, own in rows.groupby("dataset")
    ]
    return pd.Series(mean_over_datasets(each, range(len(each))), GAIN)


def folders(banks: Sequence[Bank]) -> None:
    rows = pd.concat(
        pd.DataFrame(draws(banks, method, [*KINDS, "shuffled"], 8)).assign(method=method)
        for method in RULES
    )
    write_csv(rows.drop(columns="interval"), OUT / "folders.csv")
    means = rows.groupby(["method", "kind"], sort=False).apply(_mean).reset_index()
    write_csv(means, OUT / "folder_means.csv")


def _without(rule: Any, method: str, banks: Sequence[Bank]) -> pd.DataFrame:
    options = rule if isinstance(rule, dict) else {}
    kinds = ["shuffled", *UNEVEN, *IN_RUNS * (method == "sure-plus"), *KINDS]
    with nullcontext() if isinstance(rule, dict) else patch.object(*rule):
        count = 3 if method == "sure-plus" else 8
        return pd.DataFrame(draws(banks, {method: (method, options)}, kinds, count))


def rules(method: str, banks: Sequence[Bank]) -> None:
    whole, table = _without({}, method, banks), []
    for name, rule in {"none taken away": {}, **RULES[method]}.items():
        rows = _without(rule, method, banks) if rule else whole
        worth = whole.gain - rows.gain * bool(rule)
        by_case = worth.groupby([rows.dataset, rows.kind]).mean()
        row = {"rule": name, "mean": "{:+.1f} [{:+.1f}, {:+.1f}]".format(*mean_interval(by_case))}
        row |= worth.groupby(rows.kind, sort=False).mean().map("{:+.1f}".format).to_dict()
        row["worst without it"] = f"{rows.gain.min():+.1f}"
        row["miscalibration without it"] = f"{rows.too_sure.abs().mean():.1f}"
        table.append(row)
        print(method, *row.values(), flush=True)
    opening = LEGEND.format(method, sum(map(len, banks)))
    (OUT / f"rules_{method}.md").write_text(opening + to_markdown(pd.DataFrame(table)))


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    torch.set_num_threads(1)  # the sums, and so a few close answers, depend on it
    OUT.mkdir(exist_ok=True)
    fields = [load_bank(path) for path in sorted(Path("validation").glob("*.npz"))]
    splits = ("oxford_flowers", "ucf101", "eurosat")
    if len(sys.argv) == 2:
        tuning = [load_bank(Path(sys.argv[1], f"{name}-tuning")) for name in splits] + fields
        rules("collection", [bank.subset(2000) for bank in tuning])
        rules("sure-plus", [bank.subset(700) for bank in tuning])
    else:
        tests = [load_bank(Path("banks", name)) for name in ("caltech-101", *splits)]
        folders([*tests[:3], tests[3].subset(2000), *fields])
