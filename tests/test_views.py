import random

import numpy as np
import pytest
import torch
from conftest import picture
from PIL import Image
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.functional import hflip, resized_crop

from tta_lib import TTAError, load_bank
from tta_lib.data import ViewRecipe, fill_template, load_templates, make_views, small_object
from tta_lib.data.augmix import augmix
from tta_lib.data.views import random_box


def views(key="a", **recipe):
    return make_views(picture(0, (90, 60)), key, ViewRecipe(**recipe), size=32)


@pytest.mark.parametrize("shift", [None, "small-object"])
def test_fewer_views_are_a_prefix_of_more(shift):
    for few, many in zip(views(views=5, shift=shift), views(views=20, shift=shift), strict=True):
        assert np.array_equal(few, many[:5])


def test_augmix_changes_the_same_crops_a_little_and_follows_the_content():
    (plain, boxes), (mixed, same_boxes) = views(views=20), views(views=20, augmix=True)
    assert np.array_equal(boxes, same_boxes) and np.array_equal(plain[0], mixed[0])
    changes = abs(1.0 * plain - mixed).mean(axis=(1, 2, 3))[1:]
    assert changes.min() > 0 and 1 < changes.mean() < 20
    assert np.array_equal(views(views=5, augmix=True)[0], mixed[:5])
    assert not np.array_equal(augmix(picture(0), "a"), augmix(picture(0), "b"))


def test_a_bank_records_augmix_and_is_not_continued_without_it(tta, refused, pets, clip_folder):
    command = ["encode", pets, "--views", 3, "--backbone", clip_folder, "--out"]
    mixed, plain = pets.with_name("mixed"), pets.with_name("plain")
    assert tta(*command, mixed, "--augmix")[0] == tta(*command, plain)[0] == 0
    assert "augmix" in refused(*command, mixed)
    ours, theirs = (load_bank(folder).features for folder in (mixed, plain))
    assert ours[:, 0].equal(theirs[:, 0]) and not ours[:, 1:].equal(theirs[:, 1:])


def test_views_follow_the_content_and_the_seed():
    boxes = views()[1]
    assert np.array_equal(boxes, views()[1])
    assert not np.array_equal(boxes, views(key="b")[1]) and not np.array_equal(
        boxes, views(seed=1)[1]
    )
    assert boxes[0] == pytest.approx([1 / 6, 0, 5 / 6, 1])


def test_a_box_describes_its_view_as_torchvision_would_cut_it():
    pixels, boxes = views()
    for view, box in zip(pixels[1:], boxes[1:], strict=True):
        x0, top, x1, bottom = (box * [90, 60, 90, 60]).round().astype(int).tolist()
        crop = resized_crop(
            picture(0, (90, 60)), top, min(x0, x1), bottom - top, abs(x1 - x0), [32, 32]
        )
        assert np.array_equal(view, hflip(crop) if x0 > x1 else crop)
    assert 20 < (boxes[:, 0] > boxes[:, 2]).sum() < 44


def test_boxes_are_distributed_like_torchvisions():
    torch.manual_seed(0)
    image = Image.new("L", (500, 375))
    theirs = np.array(
        [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    )
    drawn = [random_box(500, 375, 0.08, random.Random(f"key:{i}")) for i in range(2000)]
    ours = np.array([(top, left, bottom - top, right - left) for left, top, right, bottom in drawn])
    assert all(ks_2samp(a, b).pvalue > 0.001 for a, b in zip(ours.T, theirs.T, strict=True))


def test_the_small_object_is_the_photo_at_35_percent():
    photo = Image.new("RGB", (200, 100), "red")
    photo.paste("blue", (30, 15, 170, 85))  # so the blurred middle has no red
    corners = set()
    for key in "abc":
        rows, columns = np.nonzero(np.asarray(small_object(photo, key))[..., 0] > 200)
        assert (np.ptp(columns) + 1, np.ptp(rows) + 1) == (70, 35)
        corners.add((rows.min(), columns.min()))
    assert len(corners) == 3


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 2)])
@pytest.mark.parametrize("shift", [None, "small-object"])
def test_tiny_and_thin_images(size, shift):
    pixels, boxes = make_views(
        Image.new("RGB", size, (9, 99, 199)), "a", ViewRecipe(4, shift=shift)
    )
    assert (pixels == [9, 99, 199]).all() and ((boxes >= 0) & (boxes <= 1)).all()


def test_prompt_sets(tmp_path):
    assert [len(load_templates(name)) for name in ("basic", "ensemble-7", "ensemble-80")] == [
        1,
        7,
        80,
    ]
    assert all(t.endswith(".") and not t.endswith("..") for t in load_templates("ensemble-80"))
    assert fill_template(load_templates("ensemble-7")[0], "sea_lion") == "itap of a sea lion."
    (tmp_path / "own.txt").write_text("{} texture.\nno slot\n")
    with pytest.raises(TTAError, match="'no slot' has no"):
        load_templates(tmp_path / "own.txt")
