"""Telling class probabilities from logits, be they fractions or percentages, whole or cut."""

import numpy as np

from encoderguard.arrays import Floats

_TOLERANCE = 0.03  # Probabilities are often rounded to two places.
_BELOW_ZERO = -1e-6  # What 1 − p can come to in float32.
_MIN_SUREST_TOTAL = 0.8  # The top few classes hold this much for at least one image.
_MIN_ZEROS = 0.95


def as_probabilities(scores: Floats) -> Floats | None:
    """Return N×K scores as probabilities from 0 to 1, or None if they seem to be logits.

    A row need not sum to 1, since it may be cut to its top few, or have a sigmoid for each class.
    """
    if scores.min() < _BELOW_ZERO or scores.max() <= 0:
        return None
    if scores.max() <= 1 + _TOLERANCE:
        return np.clip(scores, 0, 1)
    return np.clip(scores / 100, 0, 1) if _are_percentages(scores / 100) else None


def sum_to_one(probabilities: Floats) -> bool:
    """Return whether most rows of N×K probabilities sum to 1, but for rounding."""
    return bool(np.median(np.abs(probabilities.sum(axis=1) - 1)) <= _TOLERANCE)


def are_top_few(probabilities: Floats) -> bool:
    """Return whether each row of N×K probabilities keeps its top few, with 0 for the others.

    Unlike sparse vectors, such rows sum to 1 at most, and keep equally many unless rounded.
    """
    kept, surest = np.count_nonzero(probabilities, axis=1), probabilities.sum(axis=1).max()
    if kept.min() == 0 or kept.max() == probabilities.shape[1] or surest > 1 + _TOLERANCE:
        return False
    is_sparse = np.mean(probabilities == 0) >= _MIN_ZEROS and surest >= _MIN_SUREST_TOTAL
    return bool(np.median(kept) == kept.max() or is_sparse)


def _are_percentages(hundredths: Floats) -> bool:
    totals = hundredths.sum(axis=1)
    if hundredths.max() > 1 + _TOLERANCE:
        return False
    if hundredths.shape[1] == 1:  # One class in two, whose logit would sometimes be negative.
        return bool(totals.max() > 0.5)
    if np.quantile(np.abs(totals - 1), 0.9) <= _TOLERANCE:
        return True
    # Rounding many small percentages moves their total further than the tolerance.
    if np.quantile(totals, 0.9) > 1 + _TOLERANCE or totals.max() > 1 + 3 * _TOLERANCE:
        return False
    is_zero = hundredths == 0
    is_mostly_zero = hundredths.shape[1] > 2 and is_zero.mean() >= 0.5
    return bool(is_zero.any(axis=1).all() and (is_mostly_zero or totals.max() >= _MIN_SUREST_TOTAL))
