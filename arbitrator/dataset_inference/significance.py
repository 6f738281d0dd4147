"""One-sided tests of whether members score higher than held-out images, with p as a logarithm."""

import math
from typing import Literal

import numpy as np
from scipy import special, stats

from arbitrator.dataset_inference.histograms import histogram
from arbitrator.dataset_inference.outcomes import InferenceOutcome, Significance
from encoderguard.arrays import Floats

_MIN_SAFE_PROBABILITY = 1e-300


def _significance(
    method: Literal["welch", "normal_scores"], statistic: float, log_p: float
) -> Significance:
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
        return _significance("welch", 0.0, 0.0)
    t = float((members.mean() - held_out.mean()) / math.sqrt(shares.sum()))
    freedom = 1 / ((shares / shares.sum()) ** 2 / [len(members) - 1, len(held_out) - 1]).sum()
    return _significance("welch", t, log_t_tail(t, freedom))


def normal_scores(members: Floats, held_out: Floats) -> Significance:
    """Run van der Waerden's rank test, with the sum's exact mean and variance over all splits."""
    pooled = np.concatenate([members, held_out])
    if np.ptp(pooled) == 0:
        return _significance("normal_scores", 0.0, 0.0)
    scores = stats.norm.ppf(stats.rankdata(pooled) / (len(pooled) + 1))
    variance = scores.var(ddof=1) * len(members) * len(held_out) / len(pooled)
    z = float((scores[: len(members)] - scores.mean()).sum() / math.sqrt(variance))
    return _significance("normal_scores", z, float(stats.norm.logsf(z)))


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
