import itertools
from collections import Counter

import pandas as pd
import pytest
import torch
from conftest import CALTECH, contents

from tta_lib import compare, load_bank
from tta_lib.evaluate.streams import make_streams
from tta_lib.registry import load_plugin

METHOD = """import tta_lib

@tta_lib.register_method("mine")
class Mine(tta_lib.Method):
    def score(self, views, boxes):
        {}
"""


def evaluate(tmp_path, code):
    (tmp_path / "mine.py").write_text(code)
    return [
        "evaluate",
        "sample:clip-flickr",
        "--limit",
        8,
        "--methods",
        "entropy",
        "--plugin",
        tmp_path / "mine.py",
        "--out",
        tmp_path / "out",
    ]


def test_a_plugin_joins_with_paired_statistics(tta, tmp_path):
    assert tta(*evaluate(tmp_path, METHOD.format("return -self.logits(views[0])")))[0] == 0
    row = pd.read_csv(tmp_path / "out/results.csv").iloc[1]
    assert (row.method, row.accuracy) == ("mine", 0) and row.gain_low < row.gain < row.gain_high < 0


@pytest.mark.usefixtures("any_machine")
def test_a_plugin_gets_no_label_and_cannot_alter_the_bank(flickr, tmp_path):
    (tmp_path / "vandal.py").write_text(
        """import tta_lib

@tta_lib.register_method("vandal")
class Vandal(tta_lib.Method):
    def __init__(self, text_features, logit_scale):
        super().__init__(text_features, logit_scale)
        text_features.zero_()
        self.oracle = True

    def step(self, views, boxes=None, **extra):
        assert not extra
        return self.logits(views.zero_()[0]) + boxes.zero_().sum()
"""
    )
    load_plugin(tmp_path / "vandal.py")
    before = [each.clone() for each in (flickr.features, flickr.boxes, flickr.text_features)]
    alone, after = (
        compare(flickr, names).outcomes["entropy"] for names in (["entropy"], ["vandal", "entropy"])
    )
    assert (alone.confidence == after.confidence).all()
    assert all(
        map(torch.equal, before, [flickr.features[:], flickr.boxes[:], flickr.text_features])
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def broken(:", "mine.py, line 1: SyntaxError"),
        ("\nimport not_installed", "mine.py, line 2: ModuleNotFoundError"),
        ("x = 1", "registers nothing"),
        (METHOD.format("return 1 / 0"), "mine.py, line 6: ZeroDivisionError"),
        (METHOD.format("return views"), "one score for each class"),
        (METHOD.format("return self.logits(views[0]) * float('nan')"), "not finite"),
        (METHOD.format("pass").replace('"mine"', '"sure"'), "built-in"),
        (
            METHOD.format("pass\n    needs = tta_lib.Method.needs._replace(label=True)"),
            "never given labels",
        ),
        (METHOD.format("pass").replace("score", "scroe"), "must define score"),
        (
            "import tta_lib\ntta_lib.register_selector('mine')(lambda v, z, b: z)",
            "one cost for each view",
        ),
    ],
)
def test_a_broken_plugin_gets_one_message(refused, tmp_path, code, message):
    assert message in refused(*evaluate(tmp_path, code))
    assert not contents(tmp_path / "out")  # nothing but the answers that had ended


def test_sorted_streams_keep_each_class_together():
    bank, orders = make_streams(load_bank(CALTECH), "sorted", 2, 0)
    classes = [
        [label for label, _ in itertools.groupby(bank.labels[rows].tolist())] for rows in orders
    ]
    assert sorted(classes[0]) == list(range(100)) and classes[0] != classes[1]
    assert sorted(orders[0]) == list(range(2465))


def test_imbalanced_streams_have_a_long_tail():
    caltech = load_bank(CALTECH)
    even = caltech.take(
        [row for label in (0, 1, 2) for row in (caltech.labels == label).nonzero()[:50, 0]]
    )
    run = compare(even, ["sure"], stream="imbalanced", orders=1)
    assert sorted(Counter(run.bank.labels.tolist()).values()) == [5, 16, 50]
    assert run.results().loc[0, ["images", "stream"]].tolist() == [71, "imbalanced"]
