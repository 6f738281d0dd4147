"""Grouping exact and near duplicates."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from arbitrator.dataset_inference import duplicates
from arbitrator.dataset_inference.duplicates import duplicate_groups
from encoderguard.images.decoder import decode_image
from tests.harness.samples import encode, photos, random_images

PHOTOS = photos([(120, 90)] * 12)


@pytest.mark.parametrize(
    "alter",
    [
        lambda photo: photo,
        lambda photo: decode_image(encode(photo, "JPEG", quality=40), "it"),
        lambda photo: photo.resize((60, 45), Image.Resampling.BILINEAR),
        lambda photo: ImageEnhance.Brightness(photo).enhance(0.8),
        ImageOps.mirror,
    ],
    ids=["exact", "JPEG", "scaled", "darker", "mirrored"],
)
def test_an_altered_photo_joins_its_original_and_no_other(alter):
    images = [np.asarray(each) for each in (*PHOTOS, *map(alter, PHOTOS))]
    assert duplicate_groups(images).tolist() == [*range(12)] * 2


def test_flat_images_are_grouped_only_where_they_are_equal():
    images = [np.full((size, size, 3), level, np.uint8) for size in (1, 9) for level in (0, 7, 0)]
    assert duplicate_groups(images).tolist() == [0, 1, 0, 3, 4, 3]


def test_a_chain_is_one_group_across_blocks(monkeypatch):
    monkeypatch.setattr(duplicates, "_BLOCK_VALUES", 40)
    start, end = random_images(2, 32, 32).astype(float)
    steps = np.random.default_rng(0).permutation(np.linspace(0, 1, 20))
    chain = [(start * (1 - step) + end * step).astype(np.uint8) for step in steps]
    assert duplicate_groups([chain[steps.argmin()], chain[steps.argmax()]]).tolist() == [0, 1]
    assert not duplicate_groups(chain).any()
