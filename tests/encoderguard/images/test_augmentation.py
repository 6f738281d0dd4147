from dataclasses import replace

import pytest
import torch

from encoderguard.images.augmentation import Augmentation

NO_CHANGE = Augmentation(min_area=1, max_aspect=1, flip_chance=0, jitter_chance=0, grey_chance=0)
IMAGES = torch.rand(4, 3, 12, 16, generator=torch.Generator().manual_seed(0))


def apply(augmentation, images=IMAGES, seed=0):
    return augmentation(images, torch.Generator().manual_seed(seed))


def test_with_every_step_off_nothing_changes():
    torch.testing.assert_close(apply(NO_CHANGE), IMAGES)


def test_a_flip_is_left_to_right():
    torch.testing.assert_close(apply(replace(NO_CHANGE, flip_chance=1)), IMAGES.flip(3))


def test_grey_is_the_luma():
    luma = 0.299 * IMAGES[:, :1] + 0.587 * IMAGES[:, 1:2] + 0.114 * IMAGES[:, 2:]
    torch.testing.assert_close(apply(replace(NO_CHANGE, grey_chance=1)), luma.expand_as(IMAGES))


def test_crops_cover_the_stated_range_of_areas():
    ramp = torch.linspace(0, 1, 64)
    image = torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)])
    crops = apply(replace(NO_CHANGE, min_area=0.2), image.expand(500, -1, -1, -1))
    spans = crops.amax((2, 3)) - crops.amin((2, 3))
    areas = spans[:, 0] * spans[:, 1]
    assert areas.min() == pytest.approx(0.2, abs=0.03)
    assert areas.mean() == pytest.approx(0.6, abs=0.03)
    assert areas.max() == pytest.approx(1, abs=0.03)


def test_each_image_has_its_own_parameters_and_the_seed_fixes_them():
    same = IMAGES[:1].expand(32, -1, -1, -1)
    views = apply(Augmentation(), same)
    assert len(views.flatten(1).unique(dim=0)) == 32
    assert 0 <= views.min() < views.max() <= 1
    assert torch.equal(views, apply(Augmentation(), same))
    assert not torch.equal(views, apply(Augmentation(), same, seed=1))
