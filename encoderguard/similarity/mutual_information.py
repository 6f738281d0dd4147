"""The mutual-information score S of Dziedzic et al. (2022)."""

import math
from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.similarity.entropy import entropies, log_unit_ball

# Between unit rows. One image, embedded in two batches, differs by less.
_SAME_IMAGE = 1e-5


@dataclass(frozen=True)
class MutualInformation:
    """In nats, with the bounds that scale it to a score."""

    value: float
    minimum: float
    maximum: float

    @property
    def score(self) -> float:
        return float(np.clip((self.value - self.minimum) / (self.maximum - self.minimum), 0, 1))


def maximum_information(count: int, dimension: int) -> float:
    """An encoder paired with itself: joint distances are √2 times its own, so the data cancel."""
    balls = 2 * log_unit_ball(dimension) - log_unit_ball(2 * dimension)
    return math.log(count - 1) + np.euler_gamma + balls - dimension * math.log(2)


def mutual_information(
    victim: Floats, suspect: Floats, baseline: Floats
) -> MutualInformation | None:
    """`baseline` stands for no relation to the victim. None if too few rows are distinct."""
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
