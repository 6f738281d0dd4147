"""The combined test, on synthetic scores."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from arbitrator.dataset_inference.combination import CombinedTest
from arbitrator.dataset_inference.consistency import consistency_test

IMAGES = 200
MEMBERS, HELD_OUT = np.split(np.arange(IMAGES), 2)


def scores(correlation, images=IMAGES):
    """Return skewed scores of consistency and of density."""
    covariance = [[1, correlation], [correlation, 1]]
    return np.exp(np.random.default_rng(0).multivariate_normal([0, 0], covariance, images).T / 3)


def run(consistency, density):
    return CombinedTest(consistency, density, len(MEMBERS), seed=0).run(MEMBERS, HELD_OUT)


@pytest.mark.parametrize("correlation", [-0.999, -0.75, 0, 0.9])
def test_random_splits_are_accused_at_the_level_whatever_the_correlation(correlation):
    test, generator = CombinedTest(*scores(correlation, 40), 20, seed=0), np.random.default_rng(1)
    p = np.array([test.run(*np.split(generator.permutation(40), 2)).p for _ in range(600)])
    for level in (0.01, 0.05, 0.3):
        assert stats.binomtest(np.count_nonzero(p <= level), len(p), level).pvalue > 0.001


def test_p_is_the_share_of_all_splits_that_are_as_extreme():
    test = CombinedTest(*scores(-0.5, 10), 5, seed=0)
    halves = [np.array(each) for each in combinations(range(10), 5)]
    outcomes = [test.run(each, np.setdiff1d(np.arange(10), each)) for each in halves]
    statistics = np.array([each.statistic for each in outcomes])
    shares = [np.mean(statistics >= each - 1e-9) for each in statistics]
    np.testing.assert_allclose([each.p for each in outcomes], shares, atol=0.015)


@pytest.mark.parametrize(
    ("steadier", "likelier"), [(0.4, 0), (0, -0.4), (0, 0.4)], ids=["steadier", "rarer", "likelier"]
)
def test_each_kind_of_evidence_convicts_alone(steadier, likelier):
    consistency, density = scores(-0.75)
    consistency[MEMBERS] += steadier
    density[MEMBERS] += likelier
    assert run(consistency, density).p < 1e-6


def test_members_that_are_less_steady_are_no_evidence():
    consistency, density = scores(0)
    consistency[MEMBERS] -= 1
    assert run(consistency, density).p > 0.05


def test_an_encoder_that_was_trained_on_the_held_out_images_is_not_accused():
    consistency, density = scores(-0.75)
    consistency[HELD_OUT] += 0.3
    density[HELD_OUT] -= 0.5
    assert run(consistency, density).p > 0.5


def test_below_the_permutations_reach_p_is_not_too_small():
    consistency, density = scores(-0.75, 40)
    test = CombinedTest(consistency, density, 20, seed=0)
    order = np.argsort(-consistency)
    assert 1 / math.comb(40, 20) < test.run(order[:20], order[20:]).p < 1e-5


def test_two_weak_signs_together_beat_the_better_of_them():
    consistency, density = scores(0)
    for each, shift in ((consistency, 0.13), (density, -0.13)):
        each[MEMBERS] = each[HELD_OUT] + shift
    alone = [consistency_test(each, MEMBERS, HELD_OUT).p for each in (consistency, -density)]
    assert run(consistency, density).p < min(alone) / 3


def test_the_same_evidence_twice_counts_once():
    consistency, _ = scores(0)
    consistency[MEMBERS] = consistency[HELD_OUT] + 0.1
    alone = consistency_test(consistency, MEMBERS, HELD_OUT).p
    assert run(consistency, -consistency).p == pytest.approx(alone, rel=0.3)


def test_constant_scores_give_no_evidence():
    assert run(np.zeros(IMAGES), np.zeros(IMAGES)).p == 1
