"""The one-sided tests, against SciPy and their definitions."""

import itertools
import math

import numpy as np
import pytest
from scipy import integrate, stats

from arbitrator.dataset_inference.significance import (
    build_outcome,
    log_t_tail,
    normal_scores,
    welch,
)


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_welch_is_scipys_one_sided_test(shift):
    generator = np.random.default_rng(0)
    members, held_out = generator.normal(shift, 3, 40), generator.normal(0, 1, 70)
    expected = stats.ttest_ind(members, held_out, equal_var=False, alternative="greater")
    found = welch(members, held_out)
    assert found.statistic == pytest.approx(expected.statistic)
    assert found.p == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("t", "freedom"), [(5, 30), (60, 2000), (40, 100_000), (3000, 200)])
def test_the_log_tail_is_the_integral_of_the_density_even_past_underflow(t, freedom):
    at_t = stats.t.logpdf(t, freedom)
    ratio, _ = integrate.quad(lambda x: math.exp(stats.t.logpdf(x, freedom) - at_t), t, np.inf)
    assert log_t_tail(t, freedom) == pytest.approx(at_t + math.log(ratio), abs=1e-5)


def test_the_rank_statistic_is_standard_over_all_splits_even_with_ties():
    scores = np.array([0, 1, 1, 1, 2, 5, 9, 9, 400.0])
    splits = map(list, itertools.combinations(range(9), 4))
    z = [normal_scores(scores[split], np.delete(scores, split)).statistic for split in splits]
    assert np.mean(z) == pytest.approx(0, abs=1e-9)
    assert np.var(z) == pytest.approx(1, abs=1e-9)


def test_the_rank_test_keeps_its_level_on_skewed_scores():
    generator = np.random.default_rng(0)
    p = [normal_scores(*generator.lognormal(0, 2, (2, 30))).p for _ in range(1500)]
    assert stats.kstest(p, "uniform").pvalue > 0.001


@pytest.mark.parametrize("test", [welch, normal_scores])
def test_equal_scores_are_no_evidence(test):
    assert test(np.ones(9), np.ones(9)).p == 1


def test_the_effect_size_is_cohens_d():
    members, held_out = np.array([3.0, 5, 7]), np.array([0.0, 2, 4])
    found = build_outcome(members, held_out, normal_scores(members, held_out))
    assert found.effect_size == 1.5
    assert found.mean_difference == 3
    assert found.welch == welch(members, held_out)
