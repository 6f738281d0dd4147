"""Pairing a suspect's coordinates with the clean embedding's, in whatever order they come."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows


@dataclass(frozen=True)
class Pairing:
    """Pairs of a clean coordinate and a suspect's, as many as the narrower of the two has."""

    clean: Indices
    suspect: Indices
    correlations: Floats
    """Each pair's correlation, which is negative if the suspect has flipped the coordinate."""

    @classmethod
    def of(cls, clean: Floats, suspect: Floats) -> Self:
        """Pair the columns of two centred arrays of N rows, for the largest sum of correlations."""
        columns = [unit_rows(each.T.astype(np.float32)) for each in (clean, suspect)]
        correlations = columns[0] @ columns[1].T
        fit = np.abs(correlations)
        if clean.shape == suspect.shape:
            # In a rough copy a coordinate can resemble another more than its own.
            fit += np.eye(len(fit)) * 2 * max(0, fit.diagonal().mean() - fit.mean())
        rows, partners = linear_sum_assignment(fit, maximize=True)
        return cls(rows, partners, correlations[rows, partners])
