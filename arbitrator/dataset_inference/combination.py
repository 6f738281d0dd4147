"""The combined test, which weighs the consistency and the density of the same images together.

The two are strongly correlated, so rules for independent p-values would accuse too often. The
combination is calibrated by permuting the split. Both scores were fitted without the split, so a
refit for each permutation would give the same scores again.
"""

import math

import numpy as np
from scipy import special, stats

from arbitrator.dataset_inference.outcomes import InferenceOutcome
from arbitrator.dataset_inference.significance import (
    build_outcome,
    standardised_normal_scores,
    to_significance,
)
from encoderguard.arrays import Floats, Indices

_HANDICAPS = np.array([0.0, 0.0, 0.0, 1.0])
"""What is subtracted from each alternative's statistic, so that the rarest costs little power."""
_MIN_CONSISTENCY_IF_LIKELIER = -2
_PERMUTATIONS = 9_999
_SMALLEST_COUNTED_P = 0.001  # Fewer than ten permutations stand for a smaller p.
_VALUES_PER_BLOCK = 1 << 22
_ROUNDING = 1e-9


def _counted(statistics: Floats) -> Floats:
    """Return the …×4 statistics of the alternatives as they count towards the test's own.

    Members that are likelier and also less steady do not count. That is how an encoder looks that
    was trained on the held-out images.
    """
    counted: Floats = statistics - _HANDICAPS
    is_reversed = statistics[..., 0] < _MIN_CONSISTENCY_IF_LIKELIER
    counted[..., -1] = np.where(is_reversed, -np.inf, counted[..., -1])
    return counted


class CombinedTest:
    """The largest statistic of four alternatives, against its values under random splits.

    The alternatives are that members are steadier, that they are less likely, that they are both,
    and that they are likelier. `members` is the number of members in any split to be tested.
    """

    def __init__(self, consistency: Floats, density: Floats, members: int, seed: int) -> None:
        steady, likely = (standardised_normal_scores(s, members) for s in (consistency, density))
        self._scores = np.column_stack([consistency, -density, steady - likely, density])
        self._terms = np.column_stack(
            [standardised_normal_scores(each, members) for each in self._scores.T]
        )
        is_member, generator = np.arange(len(density)) < members, np.random.default_rng(seed)
        blocks = math.ceil(_PERMUTATIONS * len(density) / _VALUES_PER_BLOCK)
        splits = (
            generator.permuted(np.tile(is_member, (len(block), 1)), axis=1)
            for block in np.array_split(np.arange(_PERMUTATIONS), blocks)
        )
        self._permuted = np.concatenate(
            [_counted(each @ self._terms).max(axis=1) for each in splits]
        )

    def run(self, members: Indices, held_out: Indices) -> InferenceOutcome:
        """Test one split. The effect size and histogram are the strongest alternative's."""
        statistics = _counted(self._terms[members].sum(axis=0))
        statistic, scores = float(statistics.max()), self._scores[:, statistics.argmax()]
        deciding = to_significance("normal_scores", statistic, self._log_p(statistic))
        outcome = build_outcome(scores[members], scores[held_out], deciding)
        return outcome.model_copy(update={"welch": None})  # Welch's test fits only one score.

    def _log_p(self, statistic: float) -> float:
        """Return log p, which is exact down to 0.001, and a sum of normal tails below that."""
        as_large = np.count_nonzero(self._permuted >= statistic - _ROUNDING)
        p = (as_large + 1) / (_PERMUTATIONS + 1)
        if p > _SMALLEST_COUNTED_P:
            return math.log(p)
        tails = special.logsumexp(stats.norm.logsf(statistic + _HANDICAPS))
        return min(float(tails), math.log(_SMALLEST_COUNTED_P))
