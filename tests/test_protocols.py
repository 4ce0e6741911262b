"""Under their authors' protocols, the controls give the printed numbers."""

import json
from dataclasses import replace

import miniatures
import pandas as pd
import pytest
import torch
from conftest import BANKS, close

from tta_lib import TTAError, load_bank, with_prompts
from tta_lib.report.controls import beside_printed
from tta_lib.reproduce.protocols import as_published, authors_protocol


def published(bank, names, *descriptions, **running):
    return as_published([bank], {name: (name, {}) for name in names}, *descriptions, **running)


def test_the_flowers_controls_are_within_a_point_of_the_printed_ones():
    runs = published(load_bank("sample:clip-stream"), ["zero-shot", "tda", "dpe"])
    table = beside_printed(runs)
    assert table["printed (quoted)"].tolist() == [66.99, 71.42, 75.07]
    assert table.whole_split.all() and table.orders.tolist() == [1, 3, 3]
    assert table.difference.abs().max() < 1


def test_each_row_says_its_protocol_and_gains_on_its_own_prompts(tta, tmp_path):
    command = ("evaluate", "sample:clip-stream", "--limit", 150, "--orders", 1, "--out", tmp_path)
    _, output, _ = tta(*command, "--methods", "sure,bca,tda,zero-shot", "--protocol", "authors")
    results = pd.read_csv(tmp_path / "results.csv")
    assert results[["method", "prompts", "protocol"]].values.tolist() == [
        ["sure", "ensemble-80", "authors"],
        ["bca", "basic", "unknown"],
        ["tda", "dataset", "authors"],
        ["zero-shot", "ensemble-7-raw", "authors"],
    ]
    assert "We do not know the authors' protocol for bca." in output
    bank = load_bank("sample:clip-stream").subset(150)
    for row in results.itertuples():
        answers = (bank.features[:, 0] @ with_prompts(bank, row.prompts).text_features.T).argmax(1)
        close(row.accuracy - row.gain, 100 * (answers == bank.labels).float().mean(), 1e-3)
    assert tta(*command, "--methods", "tda")[0] == 0
    assert pd.read_csv(tmp_path / "results.csv").protocol.tolist() == ["same"]


@pytest.mark.parametrize(
    ("benchmark", "views"), [("DTD", (1, 1)), ("ImageNet", (1, 64)), ("ImageNet-A", (64, 64))]
)
def test_the_views_depend_on_the_benchmark(flickr, benchmark, views):
    bank = replace(load_bank(BANKS / "eurosat-augmix"), benchmark=benchmark)
    assert tuple(authors_protocol(name, bank).views for name in ("tda", "dpe")) == views
    assert authors_protocol("adapt-set", replace(flickr, benchmark=benchmark)).views == views[0]


def test_augmix_is_wanted_where_the_authors_code_has_it(flickr):
    mixed, crops = load_bank(BANKS / "eurosat-augmix"), replace(flickr, benchmark="EuroSAT")
    for name, fits, other in [("tpt", mixed, crops), ("rta", mixed, crops), ("zero", crops, mixed)]:
        assert authors_protocol(name, fits).views == 64
        with pytest.raises(TTAError, match="--augmix"):
            authors_protocol(name, other)
    assert authors_protocol("tpt", replace(crops, benchmark="ImageNet-A")).views == 64


def test_dpe_takes_the_mean_of_the_templates_and_the_sentences(
    tta, tiny_clip, clip_folder, tmp_path
):
    miniatures.split_dataset(
        tmp_path / "dtd", "images", tmp_path / "dtd/split_zhou_DescribableTextures.json"
    )
    options = ("--backbone", clip_folder, "--views", 1, "--out", tmp_path / "bank")
    assert tta("encode", tmp_path / "dtd", *options)[0] == 0
    bank = load_bank(tmp_path / "bank")
    with pytest.raises(TTAError, match="--descriptions"):
        published(bank, ["dpe"])
    sentences = {name: [f"It is {name}.", "Rough."] for name in bank.class_names}
    miniatures.write(tmp_path / "cupl/dtd.json", json.dumps(sentences))
    mean = tiny_clip.encode_prompts(["alpha texture.", "It is alpha.", "Rough."]).mean(dim=0)
    for place in ("cupl", "cupl/dtd.json"):
        (run,) = published(bank, ["dpe"], tmp_path / place, orders=1)
        close(run.bank.text_features[0], mean / torch.linalg.norm(mean), 1e-3)
    # ADAPT puts each description inside the template.
    mean = tiny_clip.encode_prompts(
        ["alpha, It is alpha. texture.", "alpha, Rough. texture."]
    ).mean(0)
    (run,) = published(bank, ["adapt-set"], tmp_path / "cupl", orders=1)
    close(run.bank.text_features[0], mean / torch.linalg.norm(mean), 1e-3)
    assert (run.protocol, published(bank, ["adapt"])[0].protocol) == ("authors", "authors, changed")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("sample:clip-flickr --methods tda --protocol authors", "is not one"),
        ("sample:clip-stream --methods entropy --protocol authors", "use 64 views"),
        (
            "sample:clip-stream --methods tda --protocol authors --prompts basic",
            "Leave out --prompts",
        ),
        ("sample:clip-stream --methods tda --protocol authors --baseline tda", "--baseline"),
        ("sample:clip-stream --methods tda --descriptions x.json", "goes with --protocol"),
    ],
)
def test_a_protocol_that_cannot_be_followed_is_refused(refused, tmp_path, words, cause):
    assert cause in refused("evaluate", *words.split(), "--out", tmp_path)
