import math

import numpy as np
import pytest
from scipy.spatial import KDTree

from encoderguard.similarity import entropy as module
from encoderguard.similarity.entropy import entropies, nearest_neighbours


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def entropy(points):
    (estimate,), _ = entropies([points], [(0,)])
    return estimate


@pytest.mark.parametrize(("dimension", "sigma"), [(1, 1.0), (2, 0.1), (4, 3.0)])
def test_a_gaussians_entropy_is_its_closed_form(dimension, sigma):
    exact = dimension / 2 * math.log(2 * math.pi * math.e * sigma**2)
    # The estimator's standard error is about 0.025 here.
    assert entropy(sigma * normal(6000, dimension)) == pytest.approx(exact, abs=0.08)


def test_the_information_that_correlated_gaussians_share_is_its_closed_form():
    x = normal(6000, 1)
    y = 0.9 * x + math.sqrt(1 - 0.81) * normal(6000, 1, seed=1)
    shared = entropy(x) + entropy(y) - entropy(np.hstack([x, y]))
    assert shared == pytest.approx(-math.log(1 - 0.81) / 2, abs=0.1)


def test_nothing_overflows_in_2048_dimensions():
    points = normal(50, 2048)
    assert entropy(2 * points) - entropy(points) == pytest.approx(2048 * math.log(2))


def test_duplicates_are_removed():
    points = normal(200, 8)
    assert entropy(np.vstack([points, points[:50]])) == pytest.approx(entropy(points))


def test_a_search_in_blocks_finds_the_true_neighbours(monkeypatch):
    monkeypatch.setattr(module, "_MAX_BLOCK_VALUES", 7 * 100)
    points = normal(100, 5)
    distances = nearest_neighbours([points[:, :2], points[:, 2:]], [(0,), (0, 1)])[1]
    for found, joined in zip(distances, (points[:, :2], points), strict=True):
        np.testing.assert_allclose(found, KDTree(joined).query(joined, 2)[0][:, 1])
