"""The manual's examples run, and what it lists exists."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from conftest import class_folders
from pyarrow import parquet

from tta_lib import compare, load_bank
from tta_lib.commands.arguments import make_parser
from tta_lib.evaluate.cells import Setup
from tta_lib.registry import METHODS
from tta_lib.reproduce.parameters import declared_parameters
from tta_lib.reproduce.settings import Settings

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
    ROOT / "tta_lib/samples/README.md",
    ROOT / "banks/README.md",
]


def text(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("tta ")]


@pytest.mark.parametrize(("page", "count"), [("own-data.md", 7), ("own-methods.md", 2)])
def test_the_guides_run(page, count, tta, clip_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    class_folders(tmp_path / "photos")
    class_folders(tmp_path, ["new"], each=6)
    Path("mine.py").write_text(blocks(text(page), "python")[0])
    assert len(commands(text(page))) == count
    for command in commands(text(page)):
        model = ["--backbone", clip_folder] if command[0] in ("encode", "predict") else []
        status, output, errors = tta(*command, *model)
        assert status == 0, errors
    assert all(
        name in output
        for name in (["labelled 6"] if page == "own-data.md" else ["big-crops", "median", "debias"])
    )


@pytest.mark.parametrize("page", ["README.md", "docs/own-data.md"])
def test_the_classifier_examples_run(page, tiny_clip, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tta_lib.classify.classifier.load_backbone", lambda *_: tiny_clip)
    class_folders(tmp_path / "photos")
    exec(*blocks((ROOT / page).read_text("utf-8"), "python"), {})
    assert "confidence" in capsys.readouterr().out


def test_the_python_example_runs(capsys):
    exec(*blocks(text("methods.md"), "python"), {})
    assert "torch.Size([102, 102])" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page):
    content = page.read_text("utf-8")
    links = [link.partition("#")[0] for link in re.findall(r"\]\(([^):]+)\)", content)]
    assert [link for link in links if not (page.parent / link).exists()] == []
    for command in commands(content):
        make_parser().parse_args(command)
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^)make (\w+)", content, re.MULTILINE)) <= set(targets)


def test_every_method_and_parameter_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in METHODS if f"`{name}`" not in manual] == []
    parameters = {
        name for path in ROOT.glob("notebooks/*.ipynb") for name in declared_parameters(path)
    }
    parameters |= set(Settings.__dataclass_fields__)
    assert [name for name in parameters if f"`{name}`" not in text("notebooks.md")] == []


def cell(row, columns=("gain", "gain_low", "gain_high")):
    return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(row[name] for name in columns))


def test_the_readmes_claims_are_the_recorded_runs():
    readme, found = (ROOT / "README.md").read_text("utf-8"), ("measured", "ci_low", "ci_high")
    recorded = pd.read_csv(ROOT / "outputs/laptop/claims.csv")
    others = pd.read_csv(ROOT / "outputs/laptop/tables/claims_other_readings.csv")
    kindest = others.query("reading == 'At its kindest'").set_index(["key", "backbone"])

    def line(row):
        other = kindest.loc[place] if (place := (row.key, row.backbone)) in kindest.index else None
        mark = "†" * isinstance(row.printed_for, str)
        said = f"{cell(row, found)}, {row.verdict}" + " only by a collapse" * (
            "collapses" in str(row.note)
        )
        kind = "" if other is None else f"{cell(other, found)}, {other.verdict} "
        where = f"{row.backbone}, {row.images:,.0f} images"
        return f"| {row.claim} | {where} | {row.paper_value:+.1f}{mark} | {said} | {kind}|"

    shown = recorded[[line(row) in readme for _, row in recorded.iterrows()]]
    assert (len(shown), shown.key.nunique()) == (6, 5)
    assert f"Five of the {recorded.key.nunique()} in" in readme


def test_the_figures_for_our_methods_are_the_recorded_ones():
    page, readme = text("our-methods.md"), (ROOT / "README.md").read_text("utf-8")
    means = pd.read_csv(ROOT / "outputs/peers/means.csv").set_index(["baseline", "method", "sets"])
    groups = ["ViT-B/16", "other backbones", "all", "without EuroSAT"]
    for name in set(means.loc["zero-shot"].index.get_level_values(0)) - {"zero-shot"}:
        cells = [cell(means.loc["zero-shot", name, group]) for group in groups]
        assert re.search(rf"`{name}`[^|]*\| {re.escape(' | '.join(cells))}", page)
        if name in ("dota", "sure-plus", "adapt-set", "collection"):
            assert f"| {cells[2]} | {cells[3]} |" in readme
    for ours, peer in [("sure-plus", "dota"), ("collection", "adapt-set")]:
        assert f"`{peer}` by {cell(means.loc[peer, ours, 'all'])}" in page
    results = pd.read_csv(ROOT / "outputs/peers/results.csv")
    for row in results.query("backbone == 'ViT-B/16' and method == 'collection'").itertuples():
        assert f"| {row.confidence:.1f}, {row.accuracy:.1f} |" in page


def test_the_figures_for_folders_are_the_recorded_ones_and_of_todays_code():
    page, means = text("our-methods.md"), pd.read_csv(ROOT / "outputs/ours/folder_means.csv")
    for _, rows in means.groupby("kind"):
        assert f"| {' | '.join(cell(row) for _, row in rows.iterrows())} |" in page
    folders = pd.read_csv(ROOT / "outputs/ours/folders.csv").query("kind != 'shuffled'")
    gains = [rows.gain for _, rows in folders.groupby("method")]
    assert " | ".join(f"{(each < -5).sum()} of {len(each)}" for each in gains) in page
    assert " | ".join(f"{each.min():+.1f}" for each in gains) in page
    names, bank = ["collection", "sure-plus"], load_bank(ROOT / "validation/rsscn7.npz")
    now = compare(bank, names, stream="nine-to-one", orders=8)
    recorded = folders.query("dataset == 'rsscn7' and kind == 'nine-to-one'").groupby("method")
    for name, rows in recorded:
        assert now.gain(name).value == pytest.approx(rows.gain.mean(), abs=0.3)


def test_the_figures_for_combined_and_for_our_selectors_are_the_recorded_ones():
    page, results = text("our-methods.md"), pd.read_csv(ROOT / "outputs/peers/combined.csv")
    leads = results.query("stream == 'shuffled' and baseline == 'sure-plus'")
    worst = leads.query("method == 'combined'").nsmallest(1, "gain").iloc[0]
    assert f"it is behind `sure-plus`, at {cell(worst)}" in page
    results = results.query("stream == 'shuffled' and baseline == 'zero-shot'")
    for name, rows in results.query("method != 'zero-shot'").groupby("method"):
        cells = [cell(row) for _, row in rows.iterrows()]
        assert f"| `{name}` | {' | '.join(cells)} | {rows.views_used.mean():.1f} |" in page
    recorded = pd.read_csv(ROOT / "outputs/laptop/tables/03b_rta_plus.csv")
    ours = recorded.query("method in ('rta-plus', 'adaptive')")
    clear = ours.query("gain_low > 0 or gain_high < 0")
    assert set(zip(clear.dataset, clear.backbone, strict=True)) == {("eurosat", "ViT-B/16")}
    assert "only on EuroSAT with ViT-B/16" in page


@pytest.mark.xfail(strict=True, reason="on the sketches it is a point behind sure-plus")
def test_combined_is_never_half_a_point_behind_one_of_its_parts():
    results = pd.read_csv(ROOT / "outputs/peers/combined.csv")
    assert results.query("stream == 'shuffled' and method == 'combined'").gain.min() > -0.5


def test_the_recorded_run_has_todays_sure_plus_and_a_row_for_each_baseline_that_could_run():
    tables = ROOT / "outputs/laptop/tables"
    recorded = pd.read_csv(tables / "05_sure_plus.csv").query("backbone == 'ViT-B/16'")
    recorded = recorded.set_index(["dataset", "method"]).accuracy
    now = compare(load_bank("sample:clip-stream"), "sure-plus", orders=3).results().accuracy.item()
    assert now == pytest.approx(recorded["oxford_flowers", "sure-plus"], abs=0.1)
    cells = pd.concat(
        pd.read_csv(tables / f"{name}.csv")
        for name in ("rta_table04", "rta_table06", "sure_table02")
    )
    measured = cells.query("status == 'measured' and backbone == 'ViT-B/16'").method
    assert {"DMN", "DynaPrompt", "TTL", "RLCF", "ML-TTA"} <= set(measured)


def test_the_recorded_peers_are_of_todays_code():
    results = pd.read_csv(ROOT / "outputs/peers/results.csv", dtype={"code": str, "bank": str})
    results, bank = results.query("dataset == 'oxford_flowers'"), load_bank("sample:clip-stream")
    assert set(results.bank) == {bank.content}
    assert results.code.tolist() == [Setup("", name, bank, None).code for name in results.method]
    names = ["transclip", "stata", "collection"]
    now, recorded = compare(bank, names, orders=1).results(), results.set_index("method").accuracy
    assert now.accuracy.tolist() == pytest.approx(recorded[names].tolist(), abs=0.2)


def test_the_committed_answers_are_of_todays_code():
    """If not, banks/README.md says how to make them again."""
    cells = (parquet.read_metadata(path) for path in ROOT.glob("outputs/answers/*.parquet"))
    facts = [json.loads(each.metadata[b"tta_lib"]) for each in cells]
    made = {(each["about"]["method"], each["outcome"]["code"]) for each in facts}
    bank = load_bank("sample:clip-photos")
    assert len(made) > 20
    assert {name for name, code in made if Setup("", name, bank, None).code != code} == set()


def test_each_paper_has_many_readings_and_only_the_kindest_meets_the_test_images():
    for _, rows in pd.read_csv(ROOT / "outputs/laptop/readings.csv").groupby("paper"):
        means = rows[rows.bank.isna() & (rows.role == "validation")].set_index("reading")
        (kindest,) = means.index[means.kindest]
        assert len(means) >= 8 and means.gain[kindest] == means.gain.max()
        assert set(rows.query("role == 'test'").reading) == {"as printed", kindest}


def test_the_example_of_claims_gives_the_verdicts_that_it_says(tta, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("tda.yaml").write_text(*blocks(page := text("own-claims.md"), "yaml"))
    assert len(commands(page)) == 2
    for command in commands(page):
        assert tta(*command)[0] == 0
        (verdict,) = pd.read_csv(f"{command[-1]}/claims.csv").verdict
        assert f"| `{command[-1]}/claims.md` | {verdict} |" in page
