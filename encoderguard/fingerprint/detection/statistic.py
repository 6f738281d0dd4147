"""A reading's result, which is a function of signs, and its tail for signs that are random."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Indices

_TILTS = 4096
_LARGEST_TILT = 200


@dataclass(frozen=True)
class SignStatistic:
    """T(s) = linear · s + Σ s[places]ᵀ · matrix · s[places], with mean 0 and variance 1, or 0.

    A matrix is symmetric with a zero diagonal, and no sign is used by two terms.
    """

    linear: Floats
    blocks: tuple[tuple[Indices, Floats], ...] = ()

    @classmethod
    def of(cls, linear: Floats, blocks: tuple[tuple[Indices, Floats], ...] = ()) -> Self:
        """Scaled. Whatever is degenerate becomes 0, and so gives p = 1."""
        hollow = [(places, (m + m.T) * (1 - np.eye(len(m))) / 2) for places, m in blocks]
        uses = np.bincount(
            np.concatenate([np.flatnonzero(linear), *(places for places, _ in hollow)])
        )
        if (uses > 1).any():
            raise ValueError("The tail bound needs each sign to be used by one term.")
        variance = np.square(linear).sum() + sum(2 * np.square(m).sum() for _, m in hollow)
        if not 1e-200 < variance < math.inf:
            return cls(np.zeros(len(linear)))
        spread = math.sqrt(variance)
        return cls(linear / spread, tuple((places, m / spread) for places, m in hollow))

    def plus(self, other: "SignStatistic") -> "SignStatistic":
        return SignStatistic.of(self.linear + other.linear, self.blocks + other.blocks)

    def statistics(self, signs: Floats) -> Floats:
        """For each row of signs."""
        total: Floats = signs @ self.linear
        for places, matrix in self.blocks:
            chosen = signs[:, places].astype(np.float64)
            total += np.einsum("nm,nm->n", chosen @ matrix, chosen)
        return total

    def log10_p(self, statistics: Floats) -> Floats:
        """Chernoff's bound, which for a linear form is Hoeffding's exp(−t²/2).

        T is linear in each sign, and cosh(c) ≤ exp(c²/2), so swapping the signs one by one for
        normal variables can only raise E exp(λT). For those it has a closed form.
        """
        if not self.blocks:
            return -np.square(np.maximum(statistics, 0)) / (2 * math.log(10))
        tilts, cumulants = self._cumulants
        # Every tilt gives a bound. The best is where the cumulant's slope is the statistic.
        best = np.searchsorted(np.diff(cumulants) / np.diff(tilts), statistics)
        return np.minimum(0, cumulants[best] - tilts[best] * statistics) / math.log(10)

    def threshold(self, log10_p: float) -> float | None:
        """The least statistic with so small a p, to two decimals. The form 0 has none."""
        candidates = np.arange(100_000) / 100
        reaching = candidates[self.log10_p(candidates) <= log10_p]
        return float(reaching[0]) if reaching.size and (self.blocks or self.linear.any()) else None

    @cached_property
    def _cumulants(self) -> tuple[Floats, Floats]:
        eigenvalues = np.concatenate([np.linalg.eigvalsh(matrix) for _, matrix in self.blocks])
        tilts = np.arange(_TILTS) / _TILTS / max(2 * eigenvalues.max(), 1 / _LARGEST_TILT)
        quadratic = -np.log1p(-2 * np.outer(tilts, eigenvalues)).sum(axis=1)
        return tilts, (np.square(tilts) * np.square(self.linear).sum() + quadratic) / 2
