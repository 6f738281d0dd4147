import math

import numpy as np
import pytest
from scipy.spatial import KDTree

from encoderguard.similarity import entropy as module
from encoderguard.similarity.entropy import entropy, nearest_neighbours
from encoderguard.similarity.mutual_information import maximum_information, mutual_information


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(("dimension", "sigma"), [(1, 1.0), (2, 0.1), (4, 3.0)])
def test_a_gaussians_entropy_is_its_closed_form(dimension, sigma):
    exact = dimension / 2 * math.log(2 * math.pi * math.e * sigma**2)
    # The estimator's standard error is about 0.025 here.
    assert entropy(sigma * normal(6000, dimension)) == pytest.approx(exact, abs=0.08)


def test_correlated_gaussians_share_their_closed_form():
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


def test_an_image_embedded_twice_counts_once_despite_rounding():
    once = normal(3, 200, 8)
    twice = np.concatenate([once, once + 1e-7 * normal(3, 200, 8, seed=1)], axis=1)
    assert mutual_information(*twice).value == pytest.approx(mutual_information(*once).value)


def test_blocks_find_the_true_neighbours(monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_VALUES", 7 * 100)
    points = normal(100, 5)
    distances = nearest_neighbours([points[:, :2], points[:, 2:]], [(0,), (0, 1)])[1]
    for found, joined in zip(distances, (points[:, :2], points), strict=True):
        np.testing.assert_allclose(found, KDTree(joined).query(joined, 2)[0][:, 1])


def test_the_maximum_at_the_papers_size():
    assert maximum_information(20_000, 512) == pytest.approx(7.135, abs=5e-4)


@pytest.mark.parametrize("shape", [(300, 512), (1000, 16)])
def test_an_encoder_paired_with_itself_reaches_the_maximum_on_any_data(shape):
    rows = np.exp(normal(*shape))
    information = mutual_information(rows, rows, normal(*shape, seed=1))
    assert information.value == pytest.approx(maximum_information(*shape))


def test_the_score_falls_from_one_to_zero_with_noise():
    rows, noise, baseline = normal(3, 1000, 4)
    scores = [
        mutual_information(rows, rows + size * noise, baseline).score for size in (0, 0.3, 99)
    ]
    assert scores[0] == pytest.approx(1)
    assert 0.2 < scores[1] < 0.8
    assert scores[2] < 0.05
