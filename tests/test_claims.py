import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import close
from test_sweeps_and_tables import write_features

from tta_lib import load_bank
from tta_lib.evaluate import Interval
from tta_lib.evaluate.metrics import mean_over_datasets, order_deviation
from tta_lib.report import claims, paper_tables, table_layout
from tta_lib.report.claims import Claim, Evidence, our_claims, read_claims
from tta_lib.report.claims_page import as_markdown, claimed_against_measured, headline_rows
from tta_lib.report.paper_tables import Entry
from tta_lib.report.quoted import AVERAGES, disagreements, quoted_row
from tta_lib.reproduce.lesson import Reproduction
from tta_lib.reproduce.readings import every_reading, kindest_reading

OURS = {claim.key: claim for claim in our_claims()}


@pytest.fixture(scope="module")
def flowers():
    return load_bank("sample:clip-stream")


def judged(*found):
    """Each is a claim's key, its differences by bank, and maybe a reading's name."""
    rows = []
    for key, differences, *reading in found:
        evidence = [Evidence(bank, Interval(*each)) for bank, each in differences.items()]
        own = claims.judge_table(OURS[key], evidence, OURS[key].tables[0])
        rows += [row | {"reading": "".join(reading)} for row in own]
    return claims.verdicts(pd.DataFrame(rows))


def test_every_printed_size_is_that_of_the_quoted_numbers():
    assert len(OURS) == 28
    for claim in (claim for claim in OURS.values() if claim.printed is not None):
        method = claim.method.replace("another test set", "ImageNet-V2")
        ours, theirs = (
            quoted_row(claim.tables[0], "ViT-B/16", row, claim.metric)
            for row in (method, claim.baseline)
        )
        values, average = (
            (ours - theirs if claim.baseline else ours).dropna(),
            f"{claim.data} average",
        )
        cells = values.drop(list(AVERAGES), errors="ignore")
        expected = values[average] if claim.baseline and average in values else cells.mean()
        assert claim.printed == pytest.approx(expected, abs=0.006), claim.key


def test_a_size_whose_cells_are_lost_is_the_printed_mean_of_the_same_backbone(flowers):
    rows, _ = judged(("rta-cross", {replace(flowers, backbone="RN50"): (0, -1, 1)}))
    (row,) = rows.query("key == 'rta-cross'").itertuples()
    assert (row.paper_value, row.printed_for) == (5.15, "its own cross-domain sets, on RN50")


@pytest.mark.parametrize(
    ("printed", "margin", "low", "high", "expected"),
    [
        (5, None, 1, 6, "supported"),
        (5, None, 7, 9, "supported"),
        (5, None, 3, 4.9, "right direction, but smaller"),
        (5, None, -1, 4.9, "not supported"),
        (5, None, -1, 6, "inconclusive"),
        (-3, None, -4, -1, "supported"),
        (-3, None, 1, 4, "not supported"),
        (math.nan, None, 0.1, 1, "right direction"),
        (math.nan, None, -2, -1, "not supported"),
        (math.nan, None, -1, 1, "inconclusive"),
        (0, 1, -0.9, 0.9, "supported"),
        (0, 1, -3, -1.1, "not supported"),
        (0, 1, -3, 0, "inconclusive"),
    ],
)
def test_the_rule(printed, margin, low, high, expected):
    claim = Claim(claim="", method="a", margin=margin)
    assert claims.verdict(claim, Interval((low + high) / 2, low, high), printed) == expected


def test_pooled_intervals_by_hand():
    close(mean_over_datasets([(10, 7, 16), (20, 16, 28)], "ab"), [15, 12.5, 20])
    # Accuracies of 50, 75 and 100; chi-squared with 2 degrees of freedom is 7.378 and 0.0506.
    close(order_deviation([[1, 1, 0, 0], [1, 1, 1, 0], [1] * 4]), [25, 13.016, 157.12], 0.01)


def test_synthetic_data_is_never_evidence_and_another_mean_is_marked():
    real, shifted = load_bank("sample:clip-flickr"), load_bank("sample:clip-flickr-small-object")
    rows, others = judged(("rta-natural", {real: (-5, -8, -2), shifted: (30, 25, 35)}))
    row = rows.set_index("key").loc["rta-natural"]
    assert (row.measured, row.images, row.verdict) == (-5, 160, "not supported")
    assert row.whose_data == "not the paper's" and (rows.verdict == "not tested").sum() == 27
    assert "| +5.70 † " in as_markdown(our_claims(), rows, others, "")


def test_a_quoted_number_stands_only_beside_the_papers_own_setting(flowers):
    banks = replace(flowers, backbone="another"), flowers
    entries = [Entry(bank, "SURE", "accuracy", Interval(1, 0, 2)) for bank in banks]
    table = paper_tables.paper_table("sure_table02", entries)
    assert table.measured.dropna().tolist() == [1, 1]
    assert table.paper_value[:2].fillna(0).tolist() == [0, 77.75]
    reasons = table.groupby(["backbone", "method"]).status.last()
    assert (
        "not every dataset" in reasons["ViT-B/16", "TPT"] and "of RN50" in reasons["RN50", "SURE"]
    )
    sections, _ = table_layout.layout("sure_table02", table)
    assert [s.heading[-8:] for s in sections if s.kind == "beside"] == ["ViT-B/16"]
    assert not any("77.75" in s.grid.to_string() for s in sections if s.kind == "measured")


def test_a_table_gives_each_dash_its_reason_and_names_the_rest(flowers):
    found, other = Interval(66, 64, 68), replace(flowers.subset(900), name="b", benchmark="DTD")
    results = {"SURE": (found, found), "BCA": (found, "it is slow"), "MTA": ["it needs views"] * 2}
    entries = [
        Entry(bank, method, "accuracy", result)
        for method, own in results.items()
        for bank, result in zip((flowers, other), own, strict=True)
    ]
    table = paper_tables.paper_table("sure_table02", entries)
    (measured, beside, *quoted), notes = table_layout.layout("sure_table02", table)
    assert measured.grid.iloc[1].tolist() == ["BCA", "66.00 [64.00, 68.00]", "- (1)", "- (2)"]
    assert notes[1] == "(1) Not run: it is slow." and "every bank of this mean" in notes[2]
    page = table_layout.as_markdown("t", "", [measured, *quoted], notes)
    assert page.index("(t.csv)") < page.index("- (1)") < page.index("slow") < page.index("Quoted")
    assert beside.grid.iloc[0].tolist()[-2:] == ["66.00 [64.00, 68.00]", "77.75"]
    assert set(beside.grid.benchmark) == {"Flowers"} and {s.kind for s in quoted} == {"quoted"}
    named = ["no bank of RN50", "EuroSAT", "TDA;", "MTA on oxford_flowers, b: not run: it needs"]
    assert [name for name in [*named, "TTL", "--only 05"] if name not in " ".join(notes)] == []


def test_the_kindest_reading_stands_beside_the_verdict_and_comes_first_if_it_holds(flowers):
    rows, others = judged(
        ("sure-cross", {flowers: (-1, -2, 0)}),
        ("sure-calibration", {flowers: (6, 5, 7)}),
        ("sure-calibration", {flowers: (-4, -5, -3)}, "At its kindest"),
        ("ceiling-cross", {flowers: (30, 25, 35)}),
    )
    assert set(rows[rows.key.str.startswith("sure")].verdict) == {"not supported", "not tested"}
    page = as_markdown(our_claims(), rows, others, "figures/claims.png")
    assert "\n  - At its kindest: -4.00 [-5.00, -3.00], supported.\n" in page
    _, rta, short, picture, *_ = page.split("\n\n")
    assert rta.startswith("**RTA's main claim: not tested.**") and "count 1 as supported" in rta
    assert short.startswith("**SURE's main claim: not supported.** The paper says that its acc")
    assert "1.0 points lower. Of all its 11 claims, we count 0 as supported, 2 as not" in short
    assert len(re.findall(r"\.\s", short + " ")) == 2
    assert "Its 17 claims, as printed: 16 not tested; 1 supported." in page
    sure = page.partition("## SURE")[2]
    assert sure.index("At its kindest it is 4.0 points lower (supported)") < sure.index(
        "plain model"
    )
    assert "(figures/claims.png)" in picture
    assert (
        len(
            re.findall(
                r"\| (?:supported|not supported|not tested)[^|]*\|\n", page.split("## How")[0]
            )
        )
        == 28
    )
    shown = headline_rows(rows).dropna(subset="measured")
    measured, quoted, kindest, _ = (
        claimed_against_measured(our_claims(), shown, others).axes[0].lines
    )
    assert (list(measured.get_xdata()), quoted.get_xdata()[2]) == ([30, -1, 6], -3.32)
    assert list(kindest.get_xdata()) == [-4]


def test_a_papers_verdict_follows_what_was_measured(flowers):
    found = ("sure-cross", {flowers: (11, 9, 13)}), ("sure-calibration", {flowers: (6, 5, 7)})
    short = as_markdown(our_claims(), *judged(*found), "").split("\n\n")[2]
    assert short.startswith("**SURE's main claim: supported.**") and "11.0 points higher" in short
    rows, others = judged(("ceiling-cross", {flowers: (30, 25, 35)}))
    page = as_markdown(our_claims(), rows.assign(oracle=True), others, "")
    assert "1 as supported (1 about an oracle" in page


def test_a_tiny_dataset_counts_only_where_no_larger_one_ran(flowers):
    tiny = replace(flowers.subset(99), name="tiny", benchmark="DTD")
    rows, _ = judged(
        ("sure-cross", {flowers: (-1, -2, 0), tiny: (9, -9, 27)}),
        ("rta-cross", {tiny: (9, -9, 27)}),
    )
    found = rows.dropna(subset="measured").set_index("key")
    assert found.measured.to_dict() == {"sure-cross": -1, "rta-cross": 9}
    assert found.verdict.to_dict() == {"sure-cross": "not supported", "rta-cross": "too few images"}


def test_the_papers_own_data_decides_and_other_data_stands_beside_it(flowers):
    both = {load_bank("sample:clip-flickr"): (-5, -8, -2), flowers.subset(120): (2, 1, 3)}
    rows, others = judged(*((k, both) for k in ("rta-beats-entropy", "rta-natural", "sure-cross")))
    found = rows.dropna(subset="measured").set_index("key")
    assert found[["measured", "whose_data"]].values.tolist() == [
        [2, "the paper's, of another table"],
        [-5, "not the paper's"],  # as it is worded for natural shifts alone
        [2, "part of the paper's"],
    ]
    assert found.paper_value["sure-cross"] == pytest.approx(77.75 - 66.99)
    assert others[["reading", "measured"]].values.tolist() == [["On other data", -5]]


def test_a_difference_that_rounds_to_nothing_has_no_direction(flowers):
    page = as_markdown(our_claims(), *judged(("rta-cross", {flowers: (-0.04, -6, 6)})), "")
    assert "we find it the same (inconclusive)." in page


def test_the_papers_own_arithmetic():
    found = " ".join(disagreements())
    assert "7.12, and its accuracies give 5.03" in found
    assert "65.37, and its cells average 65.57" in found


THEIRS = """
- {claim: "Ours <b>wins</b>", method: Entropy, baseline: zero-shot, printed: 3}
- {claim: By much, method: entropy, printed: 20}
- {claim: It beats the mean, method: entropy, baseline: all-views, printed: 25}
"""


def test_a_users_claims_get_our_verdicts_from_their_own_table(tta, tmp_path):
    # Zero-shot gets 75 and 80, entropy 80 and 90, and the mean of the views 80 and 40.
    banks = [write_features(tmp_path / "a.npz", 300, 320, 320, 400)]
    banks += [write_features(tmp_path / "b.npz", 160, 180, 80, 200, seed=1)]
    (tmp_path / "claims.yaml").write_text(THEIRS, "utf-16")
    flags = ["--methods", "zero-shot,entropy,all-views", "--claims", tmp_path / "claims.yaml"]
    status, _, errors = tta("evaluate", *banks, *flags, "--out", tmp_path / "out")
    assert status == 0, errors
    rows, table = (pd.read_csv(tmp_path / f"out/{name}.csv") for name in ("claims", "table"))
    assert list(rows) == claims.COLUMNS and rows.measured.tolist() == [7.5, 7.5, 25]
    assert rows.verdict.tolist() == ["supported", "right direction, but smaller", "supported"]
    assert (
        rows.loc[0, ["ci_low", "ci_high"]].tolist()
        == table.loc[1, ["gain_low", "gain_high"]].tolist()
    )
    assert (
        rows.note[:2].fillna("").tolist() == ["Larger than printed.", ""]
        and "all-views collapses: it loses 40 points on b" in rows.note[2]
    )
    page = (tmp_path / "out/claims.md").read_text("utf-8")
    assert "<b>" not in page and "supported. Only because all-views collapses" in page
    assert all((tmp_path / "out" / link).exists() for link in re.findall(r"\]\((.+?)\)", page))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# Table 2\r\n---\r\n- Claim: x\r\n  METHOD: a\r\n\r\n  printed: '−3.0%'\r\n-\r\n",  # noqa: RUF001
        "claim: x\nmethod: a\nprinted: -3",
        "- claim: x\n\tmethod: a\n\tprinted: -3",
    ],
)
def test_claims_as_people_type_them(text, tmp_path):
    (tmp_path / "c.yaml").write_text(text, "utf-8")
    assert read_claims(tmp_path / "c.yaml") == [Claim(claim="x", method="a", printed=-3, key="1")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a list of claims"),
        ("- claim: Table 2: ours wins\n  method: tda", "line 1 is not YAML"),
        ("- {claim: x, method: tda, printd: 3}", "claim 1: printd"),
        ("- {claim: x, printed: 3}", "method: field required"),
        ("- {claim: x, method: tda, printed: '3,0'}", "printed: input should be a valid number"),
        ("- {claim: x, method: tda, printed: .nan}", "finite"),
        ("- {claim: x, method: tdaa, printed: 3}", "Did you mean 'tda'"),
        ("- !!python/object/apply:os.getcwd []", "is not YAML"),
    ],
)
def test_bad_claims_are_refused_before_anything_runs(text, cause, refused, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    flags = ["--methods", "tda", "--claims", tmp_path / "c.yaml", "--out", tmp_path / "out"]
    assert cause in refused("evaluate", "sample:clip-stream", *flags)
    assert not (tmp_path / "out").exists()


def test_a_reading_is_chosen_on_validation_and_only_that_one_is_tested(flowers, tmp_path):
    readings = every_reading(prior_count=[30000, 1], threshold=[0.3, 1])
    assert readings[:2] == [{}, {"threshold": 1}] and len(readings) == 4
    validation, test = (flowers.take(range(start, 1200, 4)) for start in (0, 1))
    lesson = Reproduction(out=tmp_path)
    chosen = kindest_reading(lesson, "SURE", readings[2:], [replace(validation, name="v")], [test])
    rows = pd.read_csv(tmp_path / "evidence/readings_sure.csv").dropna(subset="bank")
    assert chosen == {"prior_count": 1, "threshold": 1}  # which never moves a prototype
    assert rows.groupby("role").reading.agg(list).to_dict() == {
        "test": ["as printed", "prior_count=1 threshold=1"],
        "validation": ["prior_count=1", "prior_count=1 threshold=1"],
    }
    assert np.isfinite(rows.gain_low).all() and (tmp_path / "figures/sure_readings.png").exists()
