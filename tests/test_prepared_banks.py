"""Banks in `--data`, and the bundled CLIP ones."""

import shutil

import pytest
from conftest import class_folders

from tta_lib import TTAError, compare, load_bank
from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.encode.writer import encode_dataset
from tta_lib.models import text_side
from tta_lib.models.text_side import with_prompts
from tta_lib.reproduce.lesson import Reproduction
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.settings import resolve_settings
from tta_lib.support.paths import SAMPLES


@pytest.fixture
def prepare(tiny_clip, tmp_path):
    def make(folder, images, views, first_seed=0, each=2, shift=None):
        root = tmp_path / "images" / f"{first_seed}-{each}" / images
        if not root.exists():
            class_folders(root, each=each, first_seed=first_seed)
        out, recipe = tmp_path / "data" / folder, ViewRecipe(views, shift=shift)
        return encode_dataset(load_dataset(root), out, backbone=tiny_clip, recipe=recipe)

    return make


def laptop(tmp_path, **changes):
    return {"profile": "laptop", "data": str(tmp_path / "data"), "progress": False} | changes


def test_banks_take_their_roles_and_keep_their_own_views(prepare, tmp_path):
    prepare("a", "zoo", 5, shift="small-object")
    prepare("b", "zoo", 9)
    prepare("c", "farm", 3, first_seed=10)
    prepare("deep/d", "long", 1, first_seed=20)
    prepare("regression", "pool", 1, first_seed=30)
    lesson = Reproduction(**laptop(tmp_path, views=8, view_counts=[2, 4, 64]))
    views = lesson.banks("views")
    assert [(bank.name, bank.views) for bank in views] == [
        ("zoo", 8),
        ("zoo, small-object (synthetic)", 5),
        ("farm", 3),
    ]
    assert [lesson.view_counts(bank) for bank in views] == [[2, 4, 8], [2, 4, 5], [2, 3]]
    assert [lesson.banks(role)[0].name for role in ("stream", "regression")] == ["long", "pool"]
    assert lesson.banks("photos")[0].fingerprint == views[0].fingerprint
    chosen = Reproduction(**laptop(tmp_path, regression_set="c"))
    assert [bank.name for bank in chosen.banks("regression")] == ["farm"]
    assert len(chosen.banks("views")) == 2


def test_an_image_counts_once_and_a_name_means_one_dataset(prepare, tmp_path):
    prepare("small", "test", 4, each=1)
    prepare("large", "test", 4, each=2)
    prepare("unrelated", "test", 4, first_seed=50)
    sources, left_out = plan_and_repeats(resolve_settings(laptop(tmp_path)))
    assert [source.path.name for source in left_out] == ["small"]
    assert [source.title for source in sources if source.role == "views"] == ["large", "unrelated"]
    assert [(s.images, s.views) for s in sources if s.role == "stream"] == [(6, 1)]


def test_a_bank_spares_its_dataset_the_encoding(prepare, clip_folder, tmp_path):
    prepare("ready", "zoo", 4)
    class_folders(tmp_path / "data" / "zoo")
    settings = resolve_settings(laptop(tmp_path, backbone=str(clip_folder), views=4))
    sources, left_out = plan_and_repeats(settings)
    assert [(s.role, s.shift, s.path) for s in left_out] == [("views", None, None)]
    assert (sources[0].path.name, sources[1].shift) == ("ready", "small-object")


def test_an_unfinished_bank_stops_the_run_by_name(prepare, refused, tmp_path):
    prepare("half-done", "zoo", 1)
    (tmp_path / "data/half-done/shard-00000.safetensors").unlink()
    command = ["reproduce", "--profile", "laptop", "--data", tmp_path / "data"]
    assert "half-done is unfinished" in refused(*command, "--out", tmp_path / "out")


def test_clip_banks_run_without_their_model(monkeypatch, tmp_path):
    def refuse(*_):
        raise TTAError("403")

    monkeypatch.setattr(text_side, "cached_backbone", refuse)
    shutil.copytree(SAMPLES / "banks/clip-flickr", tmp_path / "data/flickr")
    lesson = Reproduction(**laptop(tmp_path, images=4, prompt_limit=10**6))
    (bank,) = lesson.banks("views")
    assert lesson.load_failure(lesson.banks("photos")[0]) == "ViT-B/16 could not be loaded"
    assert lesson.trial(bank, {"entropy": "entropy", "TPT": "tpt", "RTA": "rta"}).reasons == {
        "TPT": "ViT-B/16 could not be loaded",
        "RTA": "there is no regression set for this backbone",
    }
    assert lesson.reprompted(bank, "ensemble-80") == "ViT-B/16 could not be loaded"
    cosines = (with_prompts(bank, "ensemble-7").text_features * bank.text_features).sum(dim=1)
    assert 0.9 < cosines.mean() < 0.999  # bundled


def test_the_clip_samples():
    sizes = {"flickr": (160, 64), "flickr-small-object": (160, 64), "photos": (4, 64)}
    sizes |= {"regression": (2141, 1), "stream": (2463, 1)}
    banks = {name: load_bank(f"sample:clip-{name}") for name in sizes}
    assert {name: (len(bank), bank.views) for name, bank in banks.items()} == sizes
    assert len({(bank.backbone, bank.fingerprint) for bank in banks.values()}) == 1
    # SURE's Table 2 prints 66.99 for CLIP on this split.
    accuracy = compare(banks["stream"], ["zero-shot"]).results().accuracy[0]
    assert accuracy == pytest.approx(66.99, abs=0.5)
    assert compare(banks["photos"], ["rta"]).results().views_used[0] == 64


def test_the_samples_fit_their_limits():
    assert 0 < sum(path.stat().st_size for path in SAMPLES.rglob("*")) < 45e6


def test_the_sample_profile_is_clip():
    for role in ("views", "stream", "regression", "photos"):
        assert {bank.backbone for bank in Reproduction().banks(role)} == {"ViT-B/16"}
