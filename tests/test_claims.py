import math
import re
from dataclasses import replace

import pandas as pd
import pytest
from conftest import close
from tta_lib.report.means import mean_over_datasets, order_deviation

from tta_lib import load_bank
from tta_lib.report import paper_tables, table_layout
from tta_lib.report.claims import claims, judge, judge_readings, paper_value, verdict
from tta_lib.report.claims_page import as_markdown, claimed_against_measured
from tta_lib.report.quoted import disagreements
from tta_lib.reproduce.lesson import Reproduction


def test_every_claim_has_its_size_from_the_quoted_numbers():
    assert len(claims()) >= 20
    assert all(
        math.isnan(paper_value(claim)) == ("printed" not in claim) for claim in claims().values()
    )
    assert [
        paper_value(claims()[key])
        for key in ("sure-cross", "rta-beats-entropy", "sure-calibration")
    ] == [5.45, 1.62, -3.32]


@pytest.mark.parametrize(
    ("key", "low", "high", "expected"),
    [
        ("sure-cross", 1, 3, "supported"),
        ("sure-cross", 0.1, 0.3, "not supported"),  # real, but nowhere near the 5.45 claimed
        ("sure-cross", -1, 3, "inconclusive"),
        ("rta-any-source", -0.9, 0.9, "supported"),
        ("rta-any-source", -3, -1.1, "not supported"),
        ("rta-any-source", -3, 0, "inconclusive"),
        ("rta-more-rows", 0.1, 1, "supported"),
        ("rta-more-rows", -2, -1, "not supported"),
        ("rta-more-rows", -1, 1, "inconclusive"),
    ],
)
def test_the_rule(key, low, high, expected):
    assert verdict(claims()[key], low, high, paper_value(claims()[key])) == expected


def test_pooled_intervals_by_hand():
    close(mean_over_datasets([(10, 7, 16), (20, 16, 28)], "ab"), [15, 12.5, 20])
    # Accuracies of 50, 75 and 100; chi-squared with 2 degrees of freedom is 7.378 and 0.0506.
    close(order_deviation([[1, 1, 0, 0], [1, 1, 1, 0], [1] * 4]), [25, 13.016, 157.12], 0.01)


def test_synthetic_data_is_never_evidence_and_differences_are_named(tmp_path):
    real, shifted = load_bank("sample:flickr"), load_bank("sample:flickr-small-object")
    Reproduction(out=tmp_path).evidence("rta-natural", {real: (-5, -8, -2), shifted: (30, 25, 35)})
    judged = judge({"rta-natural": pd.read_json(tmp_path / "evidence/rta-natural.json")}).set_index(
        "key"
    )
    row = judged.loc["rta-natural"]
    assert (row.measured, row.images, row.verdict) == (-5, 160, "not supported")
    assert row.whose_data == "not the paper's"
    assert set(judged.drop("rta-natural").verdict) == {"not tested"}


def test_a_quoted_number_stands_only_beside_the_papers_own_setting():
    pocket = load_bank("sample:caltech101")
    cells = [
        paper_tables.cell(bank, "SURE", "accuracy", (1, 0, 2))
        for bank in (pocket, replace(pocket, backbone="ViT-B/16"))
    ]
    table = paper_tables.paper_table("sure_table02", cells, ["pocket-rn18", "ViT-B/16"])
    assert table.measured.dropna().tolist() == [1, 1]
    assert table.paper_value[:2].fillna(0).tolist() == [0, 94.89]
    reasons = (
        table.drop_duplicates(["backbone", "method"], keep="last")
        .set_index(["backbone", "method"])
        .status
    )
    assert (
        "not every dataset" in reasons["ViT-B/16", "TPT"]
        and "RN50 is not" in reasons["RN50", "SURE"]
    )
    sections, _ = table_layout.layout("sure_table02", table)
    assert [s.heading[-8:] for s in sections if s.kind == "beside"] == ["ViT-B/16"]
    assert not any("94.89" in s.grid.to_string() for s in sections if s.kind == "measured")


def test_a_table_shows_what_ran_and_names_the_rest_in_one_line():
    flowers = load_bank("sample:clip-stream")

    def laid_out(bank):
        cells = [
            paper_tables.cell(bank, "SURE", "accuracy", (66, 64, 68)),
            paper_tables.cell(bank, "MTA", "accuracy", "it needs views"),
        ]
        table = paper_tables.paper_table("sure_table02", cells, ["ViT-B/16"])
        assert (table.status != "measured").sum() > 100
        return table_layout.layout("sure_table02", table)

    (measured, beside, *quoted), (_, line) = laid_out(flowers)
    assert measured.grid.to_numpy().tolist() == [["SURE", "66.00 [64.00, 68.00]"]]
    assert beside.grid.to_numpy().tolist() == [["SURE", "66.00 [64.00, 68.00]", "77.75"]]
    assert {section.kind for section in quoted} == {"quoted"}
    named = ["anything on RN50", "EuroSAT", "TDA", "MTA (it needs views)", "TTL", "--only 05"]
    assert [name for name in named if name not in line] == [] and "Flowers" not in line
    assert "beside" not in [section.kind for section in laid_out(flowers.subset(100))[0]]


def test_another_reading_stands_beside_the_verdict_and_never_in_it(tmp_path):
    lesson, bank = Reproduction(out=tmp_path), load_bank("sample:clip-stream")
    lesson.evidence("sure-cross", {bank: (-1, -2, 0)})
    lesson.evidence("sure-cross", {bank: (6, 5, 7)}, "Without Eq. 9")
    evidence = {path.stem: pd.read_json(path) for path in tmp_path.glob("evidence/*")}
    judged = judge(evidence)
    assert judged.query("key == 'sure-cross'").verdict.tolist() == ["not supported"]
    page = as_markdown(judged, "sample", judge_readings(evidence))
    assert "\n  - Without Eq. 9: +6.00 [+5.00, +7.00], supported.\n" in page
    assert "Another reading of the paper supports 1 more." in page


def test_a_tiny_dataset_counts_only_where_no_larger_one_ran(tmp_path):
    lesson, flowers = Reproduction(out=tmp_path), load_bank("sample:clip-stream")
    tiny = replace(flowers.subset(99), name="tiny")
    lesson.evidence("sure-cross", {flowers: (-1, -2, 0), tiny: (9, -9, 27)})
    lesson.evidence("rta-cross", {tiny: (9, -9, 27)})
    judged = judge({path.stem: pd.read_json(path) for path in tmp_path.glob("evidence/*")})
    found = judged.dropna(subset="measured").set_index("key")
    assert found.measured.to_dict() == {"sure-cross": -1, "rta-cross": 9}
    assert found.verdict.to_dict() == {"sure-cross": "not supported", "rta-cross": "too few images"}


def test_the_papers_own_data_decides_and_other_data_stands_beside_it(tmp_path):
    lesson, photos = Reproduction(out=tmp_path), load_bank("sample:clip-flickr")
    flowers = load_bank("sample:clip-stream").subset(120)
    for key in ("rta-beats-entropy", "rta-natural", "sure-cross"):
        lesson.evidence(key, {photos: (-5, -8, -2), flowers: (2, 1, 3)})
    evidence = {path.stem: pd.read_json(path) for path in tmp_path.glob("evidence/*")}
    found = judge(evidence).dropna(subset="measured").set_index("key")
    assert found[["measured", "whose_data"]].values.tolist() == [
        [2, "the paper's, of another table"],
        [-5, "not the paper's"],  # as it is worded for natural shifts alone
        [2, "part of the paper's"],
    ]
    assert found.paper_value["sure-cross"] == pytest.approx(77.75 - 66.99)
    others = judge_readings(evidence).query("key == 'rta-beats-entropy'")
    assert others[["reading", "measured"]].values.tolist() == [["On other data", -5]]


def test_the_page_opens_with_the_answer_and_counts_each_claim_once(tmp_path):
    lesson, flowers = Reproduction(out=tmp_path), load_bank("sample:clip-stream")
    pocket = load_bank("sample:caltech101")  # more images, but not the papers' backbone
    lesson.evidence("sure-calibration", {pocket: (4, 3, 5), flowers: (-6, -7, -5)})
    lesson.evidence("ceiling-cross", {flowers: (30, 25, 35)})
    evidence = {path.stem: pd.read_json(path) for path in tmp_path.glob("evidence/*")}
    judged = judge(evidence)
    # The evidence says how much lower the error is, and the page how it changed.
    assert judged.query("key == 'sure-calibration'")[
        ["measured", "ci_low", "verdict"]
    ].values.tolist() == [
        [-4, -5, "supported"],
        [6, 5, "not supported"],
    ]
    page = as_markdown(judged, "sample", judge_readings(evidence))
    _, rta, sure, picture, *_ = page.split("\n\n")
    assert "Of its 17 claims: 16 not tested, 1 supported." in rta and "1 is about an oracle" in rta
    assert (
        "2,463 images, from its own test sets, we find it 6.0 points higher. The claim does not"
        in sure
    )
    assert "(figures/claims.png)" in picture and "pocket-rn18 (not CLIP)" in page
    assert (
        len(re.findall(r"(supported|inconclusive|not tested) *\|\n", page.split("## How")[0])) == 28
    )
    measured, quoted, _ = claimed_against_measured(judged).axes[0].lines
    assert (list(measured.get_xdata()), list(quoted.get_xdata())[1]) == ([30, 6], -3.32)
    assert "(oracle)" in measured.get_ydata()[0]


def test_a_difference_that_rounds_to_nothing_has_no_direction(tmp_path):
    flowers = load_bank("sample:clip-stream")
    Reproduction(out=tmp_path).evidence("rta-cross", {flowers: (-0.04, -3, 3)})
    evidence = {path.stem: pd.read_json(path) for path in tmp_path.glob("evidence/*")}
    page = as_markdown(judge(evidence), "sample", judge_readings(evidence))
    assert "we find it the same. These images do not decide it." in page


def test_the_papers_own_arithmetic():
    found = " ".join(disagreements())
    assert (
        "7.12, and its accuracies give 5.03" in found
        and "65.37, and its cells average 65.57" in found
    )
