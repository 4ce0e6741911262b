import sqlite3
from contextlib import closing

import pytest
from conftest import TINY_CLIP, close, save_clip
from torch.nn.functional import normalize

from tta_lib.models.catalogue import load_backbone


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TTA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "text"


def encoded(folder, names):
    """How many prompts a newly loaded model had to run, after checking that it is right."""
    model, counts = load_backbone(str(folder), "cpu"), []
    expected = normalize(model.text_tower([f"a photo of a {name}." for name in names]))
    model.token_embedding.register_forward_hook(lambda _, __, out: counts.append(len(out)))
    close(model.encode_classes(names), expected, 1e-6)
    return sum(counts)


def test_a_prompt_is_paid_for_once(cache, clip_folder):
    assert encoded(clip_folder, ["cat", "dog"]) == 2
    assert encoded(clip_folder, ["dog", "fox", "cat"]) == 1
    assert encoded(clip_folder, ["fox", "fox"]) == 0


def test_other_weights_or_another_architecture_share_nothing(cache, tmp_path):
    folder = tmp_path / "model"
    more_heads = TINY_CLIP | {"text_cfg": TINY_CLIP["text_cfg"] | {"heads": 4}}
    changes = [
        {},
        {"seed": 1},
        {"config": TINY_CLIP | {"quick_gelu": False}},
        {"config": more_heads},
    ]
    assert [encoded(save_clip(folder, **change), ["cat"]) for change in changes] == [1] * 4


def test_a_damaged_cache_is_made_again(cache, clip_folder):
    encoded(clip_folder, ["cat", "dog"])
    (path,) = cache.iterdir()
    with closing(sqlite3.connect(path)) as stored:
        stored.execute("UPDATE features SET feature = zeroblob(64) WHERE rowid = 1")
        stored.commit()
    assert [encoded(clip_folder, ["cat", "dog"]) for _ in range(2)] == [1, 0]
    path.write_bytes(b"not a database" * 100)
    assert [encoded(clip_folder, ["cat", "dog"]) for _ in range(2)] == [2, 0]


def test_a_cache_that_cannot_be_written_costs_only_time(cache, clip_folder):
    cache.parent.write_text("a file")
    assert [encoded(clip_folder, ["cat"]) for _ in range(2)] == [1, 1]


def test_a_row_under_another_prompts_key_is_not_used(cache, clip_folder):
    encoded(clip_folder, ["cat", "dog"])
    with closing(sqlite3.connect(next(cache.iterdir()), isolation_level=None)) as rows:
        rows.execute("UPDATE features SET (feature, crc) = (SELECT feature, crc FROM features)")
    assert encoded(clip_folder, ["cat", "dog"]) == 1
