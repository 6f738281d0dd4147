import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from encoderguard.fingerprint.detection.statistic import SignStatistic

EVERY_SIGN = np.array(list(itertools.product((-1, 1), repeat=12)))


@given(seed=st.integers(0, 10**6), rank=st.integers(1, 8), linear=st.sampled_from([0, 0.3, 5]))
def test_the_bound_is_above_the_exact_tail(seed, rank, linear):
    generator = np.random.default_rng(seed)
    factor = generator.standard_cauchy((8, rank))
    matrix = factor * generator.choice([-1, 1], rank) @ factor.T
    weights = np.concatenate([linear * generator.normal(size=4), np.zeros(8)])
    statistic = SignStatistic.of(weights, ((np.arange(4, 12), matrix),))
    values = np.sort(statistic.evaluate(EVERY_SIGN))
    assert values.mean() == pytest.approx(0, abs=1e-9)
    assert values.var() == pytest.approx(1, abs=1e-9)
    tail = 1 - np.searchsorted(values, values - 1e-9) / len(values)
    bound = 10 ** statistic.log10_p(values)
    assert (bound >= tail).all()
    assert bound[-1] < 1


def test_a_linear_statistic_has_hoeffdings_bound():
    statistic = SignStatistic.of(np.ones(36))
    values = statistic.evaluate(np.array([[1] * 36, [-1] * 36]))
    assert 10 ** statistic.log10_p(values) == pytest.approx([np.exp(-18), 1])
    assert statistic.threshold(np.log10(0.01 / 1000)) == 4.8


def test_a_quadratic_statistic_has_the_chi_square_bound():
    """One direction among 400 signs is one χ², whose Chernoff bound is √x · exp((1 − x)/2)."""
    statistic = SignStatistic.of(np.zeros(400), ((np.arange(400), np.ones((400, 400))),))
    x = 49
    value = statistic.evaluate(np.array([[1] * 270 + [-1] * 130]))
    assert statistic.log10_p(value) == pytest.approx(
        np.log10(x**0.5 * np.exp((1 - x) / 2)), rel=0.01
    )


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_a_degenerate_reading_gives_p_one(value):
    statistic = SignStatistic.of(np.full(12, value))
    assert not statistic.log10_p(statistic.evaluate(EVERY_SIGN)).any()
    assert statistic.threshold(-2) is None


def test_a_sign_in_two_terms_is_refused():
    with pytest.raises(ValueError, match="one term"):
        SignStatistic.of(np.ones(4), ((np.arange(2), np.ones((2, 2))),))
