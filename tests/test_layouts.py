import json

import numpy as np
import pytest
from conftest import class_folders, close, unit

from tta_lib import TTAError, load_bank
from tta_lib.data import load_dataset
from tta_lib.data.imagenet import wordnet_ids


def test_class_folders(pets):
    dataset = load_dataset(pets)
    assert dataset.class_names == ["cat", "dog", "sea_lion"]
    assert (dataset.paths[2], dataset.labels) == ("dog/000.png", [0, 0, 1, 1, 2, 2])


def test_wordnet_folders_are_a_1000_way_task(tmp_path):
    dataset = load_dataset(class_folders(tmp_path, ["n02123045", "n01440764"], 1))
    assert (len(dataset.class_names), dataset.labels) == (1000, [0, 281])
    assert dataset.class_names[281] == "tabby cat"


@pytest.mark.parametrize(
    ("subset", "first"), [("imagenet_a", "stingray"), ("imagenet_r", "goldfish")]
)
def test_only_the_exact_a_and_r_lists_are_200_way(tmp_path, subset, first):
    dataset = load_dataset(class_folders(tmp_path / "all", wordnet_ids(subset), 1))
    assert (dataset.labels, dataset.class_names[0]) == (list(range(200)), first)
    other = class_folders(tmp_path / "other", ["n01440764", *wordnet_ids(subset)[1:]], 1)
    assert len(load_dataset(other).class_names) == 1000


def test_coop_split_takes_names_from_the_json(tmp_path):
    class_folders(tmp_path / "2750", ["AnnualCrop", "River"], 1)
    split = {
        "train": [["x.png", 2, "Sea"]],
        "test": [["River/000.png", 0, "River"], ["AnnualCrop/000.png", 1, "Annual Crop Land"]],
    }
    (tmp_path / "split_zhou_EuroSAT.json").write_text(json.dumps(split))
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, dataset.labels) == (["River", "Annual Crop Land", "Sea"], [0, 1])
    assert dataset.root == tmp_path / "2750"


def test_limit_is_a_seeded_nested_random_subset(tmp_path):
    dataset = load_dataset(class_folders(tmp_path, each=10))
    assert set(dataset.subset(8).paths) < set(dataset.subset(15).paths)
    assert dataset.subset(8).paths not in (dataset.subset(8, seed=1).paths, dataset.paths[:8])
    assert dataset.subset(99) == dataset


def save_features(path, **changes):
    arrays = {
        "image_features": 3 * unit(6, 8).numpy(),
        "labels": np.arange(6) % 3,
        "text_features": unit(3, 8).numpy(),
    }
    np.savez(
        path, **{name: value for name, value in (arrays | changes).items() if value is not None}
    )
    return path


def test_npz_features_are_normalised_on_load(tmp_path):
    path = save_features(
        tmp_path / "f.npz", class_names=np.array(list("abc")), logit_scale=50, backbone="X"
    )
    bank = load_bank(path)
    close(bank.features[:], unit(6, 1, 8))
    assert (bank.class_names, bank.logit_scale, bank.backbone) == (["a", "b", "c"], 50, "X")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": None}, "has no labels"),
        ({"labels": np.arange(6)}, "labels run from 0 to 5"),
        ({"labels": np.zeros(5, dtype=int)}, "not 6 integers"),
        ({"text_features": np.ones((3, 9))}, "text_features has shape"),
        ({"image_features": np.full((6, 8), np.nan)}, "finite"),
        ({"class_names": np.array([{}, {}, {}], dtype=object)}, "Pickled objects are never loaded"),
    ],
)
def test_bad_npz_files_are_explained(tmp_path, changes, message):
    with pytest.raises(TTAError, match=message):
        load_bank(save_features(tmp_path / "f.npz", **changes))
