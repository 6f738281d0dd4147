"""Tests of whether members score higher than held-out images, with p as a logarithm."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from scipy import special, stats

from arbitrator.dataset_inference.histograms import histogram
from arbitrator.dataset_inference.outcomes import InferenceOutcome, Significance
from encoderguard.arrays import Floats
from encoderguard.p_values import bonferroni

_MIN_SAFE_PROBABILITY = 1e-300


def to_significance(
    method: Literal["welch", "normal_scores"], statistic: float, log_p: float
) -> Significance:
    """Return a test's result, given the natural logarithm of its p."""
    return Significance(
        method=method, statistic=statistic, p=math.exp(log_p), log10_p=log_p / math.log(10)
    )


def log_t_tail(t: float, freedom: float) -> float:
    """Return log P(T > t) for Student's t with `freedom` degrees, even where P underflows."""
    tail = float(stats.t.sf(t, freedom))
    if tail > _MIN_SAFE_PROBABILITY:
        return math.log(tail)
    # The tail is I_x(a, ½) / 2, and the incomplete beta function a prefactor times a series.
    a, x = freedom / 2, freedom / (freedom + t * t)
    steps = np.arange(math.ceil(40 / (1 - x)))
    series = 1 + np.cumprod((a + 0.5 + steps) / (a + 1 + steps) * x).sum()
    prefactor = a * math.log(x) + math.log1p(-x) / 2 - math.log(a) - special.betaln(a, 0.5)
    return float(prefactor + math.log(series / 2))


def welch(members: Floats, held_out: Floats) -> Significance:
    """Run Welch's t-test on two sets of scores. Scores with no spread at all give p = 1."""
    shares = np.array([scores.var(ddof=1) / len(scores) for scores in (members, held_out)])
    if shares.sum() == 0:
        return to_significance("welch", 0.0, 0.0)
    t = float((members.mean() - held_out.mean()) / math.sqrt(shares.sum()))
    freedom = 1 / ((shares / shares.sum()) ** 2 / [len(members) - 1, len(held_out) - 1]).sum()
    return to_significance("welch", t, log_t_tail(t, freedom))


def standardised_normal_scores(scores: Floats, members: int) -> Floats:
    """Return the normal scores of N scores' ranks, or zeros if the scores are all the same.

    Their sum over a random `members` of the N has a mean of exactly 0, and a variance of exactly 1.
    """
    if np.ptp(scores) == 0:
        return np.zeros(len(scores))
    normal = stats.norm.ppf(stats.rankdata(scores) / (len(scores) + 1))
    variance = normal.var(ddof=1) * members * (len(scores) - members) / len(scores)
    return np.asarray((normal - normal.mean()) / math.sqrt(variance))


def normal_scores(members: Floats, held_out: Floats) -> Significance:
    """Run van der Waerden's rank test, with the sum's exact mean and variance over all splits."""
    terms = standardised_normal_scores(np.concatenate([members, held_out]), len(members))
    if not terms.any():
        return to_significance("normal_scores", 0.0, 0.0)
    z = float(terms[: len(members)].sum())
    return to_significance("normal_scores", z, float(stats.norm.logsf(z)))


def two_sided(
    test: Callable[[Floats, Floats], Significance], members: Floats, held_out: Floats
) -> Significance:
    """Run a one-sided test both ways. The statistic is negative if the members score lower."""
    higher, lower = test(members, held_out), test(held_out, members)
    log10_p = bonferroni(min(higher.log10_p, lower.log10_p), 2)
    return to_significance(higher.method, higher.statistic, log10_p * math.log(10))


def build_outcome(members: Floats, held_out: Floats, deciding: Significance) -> InferenceOutcome:
    """Add the effect size, Welch's test and a histogram to the result of the deciding test."""
    difference = float(members.mean() - held_out.mean())
    spread = math.sqrt((members.var(ddof=1) + held_out.var(ddof=1)) / 2)
    return InferenceOutcome(
        **deciding.model_dump(),
        effect_size=difference / spread if spread else 0.0,
        mean_difference=difference,
        members=len(members),
        held_out=len(held_out),
        welch=None if deciding.method == "welch" else welch(members, held_out),
        histogram=histogram(members, held_out),
    )
