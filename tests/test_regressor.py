import shutil
from dataclasses import replace

import pytest
from conftest import close, unit

from tta_lib import TTAError, load_bank, make_method
from tta_lib.evaluate import method_for
from tta_lib.regressor.stored import BUNDLED, load_regressor
from tta_lib.regressor.training import base_logits, train_regressor


@pytest.fixture(scope="module")
def pool():
    return load_bank("sample:clip-regression")


def test_training_gives_the_bundled_regressor_and_survives_saving(pool, flickr, tmp_path):
    trained = train_regressor(pool, exclude=[flickr])
    trained.save(tmp_path)
    logits = base_logits(flickr, "cpu").numpy()
    close(load_regressor(tmp_path).predict(logits), trained.predict(logits), 0)
    # Another processor rounds the logits differently, which can move a split.
    close(load_regressor(BUNDLED / "vit-b16").predict(logits), trained.predict(logits), 1e-2)
    assert (trained.record.rows, trained.record.confident) == (1000, 1003)


def test_test_images_are_left_out_by_content(pool):
    test = pool.subset(700)
    regressor = train_regressor(pool, exclude=[test])
    assert regressor.record.excluded == 700
    assert regressor.record.row_hashes and not set(regressor.record.row_hashes) & set(test.hashes)
    with pytest.raises(TTAError, match="was trained on"):
        method_for(test, "rta")


def test_a_regressor_with_no_splits_is_an_error(pool):
    with pytest.raises(TTAError, match="no splits"):
        train_regressor(pool.subset(20))


def test_rta_needs_no_set_up_on_the_bundled_backbone(flickr):
    method = make_method(
        "rta",
        flickr.text_features,
        flickr.logit_scale,
        base_text_features=flickr.base_text_features,
    )
    assert method.step(flickr.features[0]).shape == (1000,)


def test_another_backbone_or_scale_is_an_error(flickr):
    other = replace(flickr, base_text_features=unit(1000, 512))
    for bank in (other, replace(flickr, logit_scale=40.0)):
        with pytest.raises(TTAError, match="trained for pocket-rn18"):
            method_for(bank, "rta", regressor=BUNDLED / "pocket-rn18")
        with pytest.raises(TTAError, match="tta train"):
            method_for(bank, "rta")


def test_a_truncated_model_is_caught_before_lightgbm_reads_it(tmp_path):
    folder = shutil.copytree(BUNDLED / "pocket-rn18", tmp_path / "copy")
    (folder / "model.txt").write_text((folder / "model.txt").read_text()[:70_000])
    with pytest.raises(TTAError, match="damaged"):
        load_regressor(folder)


def test_another_regressor_is_not_overwritten(pool, tmp_path):
    folder = shutil.copytree(BUNDLED / "pocket-rn18", tmp_path / "copy")
    with pytest.raises(TTAError, match="holds another regressor"):
        train_regressor(pool, rows=100).save(folder)
    assert load_regressor(folder).record.rows == 585
