"""Making a pool from a split that the caller made."""

import numpy as np
import pytest

from arbitrator.dataset_inference.pool import Pool
from encoderguard import ImageSet
from encoderguard.errors import DataError
from tests.harness.samples import random_images


def test_a_pool_counts_duplicates_once_and_has_equal_sides():
    images = ImageSet.from_array(random_images(90))
    members, held_out = images.select(np.arange(150) % 30), images.select(slice(30, 90))
    pool = Pool.from_sets(members, held_out, seed=0)
    assert sorted(pool.images.select(pool.members).hashes()) == sorted(members.distinct())
    unseen = set(pool.images.select(pool.held_out).hashes())
    assert len(unseen) == 30
    assert unseen < set(held_out.hashes())
    assert pool.members.tolist() != list(range(30))


def test_too_few_images_are_explained():
    images = ImageSet.from_array(random_images(40))
    with pytest.raises(DataError, match="35 members and 5 held out"):
        Pool.from_sets(images.select(slice(35)), images.select(slice(35, 40)), seed=0)
