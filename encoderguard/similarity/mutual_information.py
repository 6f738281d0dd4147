"""The mutual-information score S of Dziedzic et al. (2022)."""

import math
from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.similarity.entropy import entropies, log_unit_ball

# Unit rows within this distance count as one image, which can differ a little between batches.
_SAME_IMAGE = 1e-5


@dataclass(frozen=True)
class MutualInformation:
    """The mutual information of two encoders in nats, with the bounds that scale it to a score."""

    value: float
    minimum: float
    """The victim's mutual information with the baseline."""
    maximum: float
    """The victim's mutual information with itself."""

    @property
    def score(self) -> float:
        """The value, scaled so that the minimum is 0 and the maximum is 1, and clipped to those."""
        return float(np.clip((self.value - self.minimum) / (self.maximum - self.minimum), 0, 1))


def maximum_information(count: int, dimension: int) -> float:
    """Return the estimated mutual information of any encoder with itself, on `count` images.

    The joint distances are √2 times the encoder's own, so the embeddings cancel out.
    """
    balls = 2 * log_unit_ball(dimension) - log_unit_ball(2 * dimension)
    return math.log(count - 1) + np.euler_gamma + balls - dimension * math.log(2)


def mutual_information(
    victim: Floats, suspect: Floats, baseline: Floats
) -> MutualInformation | None:
    """Estimate the mutual information between two encoders' embeddings of the same N images.

    `baseline` is embeddings with no relation to the victim's. The result is None if too few rows
    are distinct, or if the baseline shares as much with the victim as anything can.
    """
    parts = [unit_rows(rows - rows.mean(axis=0)) for rows in (victim, suspect, baseline)]
    found = entropies(parts, [(0,), (1,), (2,), (0, 1), (0, 2)], _SAME_IMAGE)
    if found is None or found[1] < 3:
        return None
    (of_victim, of_suspect, of_baseline, with_suspect, with_baseline), count = found
    minimum = of_victim + of_baseline - with_baseline
    maximum = maximum_information(count, victim.shape[1])
    if minimum >= maximum - 1e-3:
        return None
    return MutualInformation(of_victim + of_suspect - with_suspect, minimum, maximum)
