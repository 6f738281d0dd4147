"""The statistic that a reading yields, and a bound on its p-value for random signs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from encoderguard.arrays import Floats, Indices

# A tilt is the λ in Chernoff's bound, P(T ≥ t) ≤ exp(−λt) · E exp(λT).
_TILTS = 4096
_MAX_TILT = 200


@dataclass(frozen=True)
class SignStatistic:
    """A function of signs, T(s) = linear · s + Σ s[indices]ᵀ · matrix · s[indices].

    For random signs it has mean 0 and variance 1, unless it is zero everywhere. Each matrix is
    symmetric with a zero diagonal, and no sign is used by two terms.
    """

    linear: Floats
    """The weight of each sign in the linear term."""
    blocks: tuple[tuple[Indices, Floats], ...] = ()
    """The quadratic terms, each as the indices of its signs and their matrix."""

    @classmethod
    def of(cls, linear: Floats, blocks: tuple[tuple[Indices, Floats], ...] = ()) -> Self:
        """Build a statistic from any weights and matrices, and scale it to variance 1.

        If its variance is zero or not finite, the statistic becomes 0, and so gives p = 1.
        """
        off_diagonal = [(indices, (m + m.T) * (1 - np.eye(len(m))) / 2) for indices, m in blocks]
        uses = np.bincount(
            np.concatenate([np.flatnonzero(linear), *(indices for indices, _ in off_diagonal)])
        )
        if (uses > 1).any():
            raise ValueError("The tail bound needs each sign to be used by one term.")
        variance = np.square(linear).sum() + sum(2 * np.square(m).sum() for _, m in off_diagonal)
        if not 1e-200 < variance < math.inf:
            return cls(np.zeros(len(linear)))
        spread = math.sqrt(variance)
        return cls(linear / spread, tuple((indices, m / spread) for indices, m in off_diagonal))

    def plus(self, other: "SignStatistic") -> "SignStatistic":
        """Return the sum of two statistics that share no sign, scaled to variance 1."""
        return SignStatistic.of(self.linear + other.linear, self.blocks + other.blocks)

    def evaluate(self, signs: Floats) -> Floats:
        """Return the value of T at each row of an N × signs array."""
        return np.asarray(signs @ self.linear + self.quadratic_part(signs))

    def quadratic_part(self, signs: Floats) -> Floats:
        """Return the sum of T's quadratic terms at each row of an N × signs array."""
        total = np.zeros(len(signs))
        for indices, matrix in self.blocks:
            chosen = signs[:, indices].astype(np.float64)
            total += np.einsum("nm,nm->n", chosen @ matrix, chosen)
        return total

    def log10_p(self, values: Floats) -> Floats:
        """Return, for each value t, log10 of Chernoff's bound on P(T ≥ t) for random signs.

        For a linear T that is Hoeffding's exp(−t²/2). Any T is linear in each single sign, and
        cosh(c) ≤ exp(c²/2), so swapping the signs one by one for normal variables can only raise
        E exp(λT). For normal variables that expectation has a closed form.
        """
        if not self.blocks:
            return -np.square(np.maximum(values, 0)) / (2 * math.log(10))
        tilts, cumulants = self._cumulants
        # Every tilt gives a bound. The best is where the cumulant's slope equals the value.
        best = np.searchsorted(np.diff(cumulants) / np.diff(tilts), values)
        return np.minimum(0, cumulants[best] - tilts[best] * values) / math.log(10)

    def threshold(self, log10_p: float) -> float | None:
        """Return the least value that reaches this p, to two decimals, or None if none does."""
        candidates = np.arange(100_000) / 100
        reaching = candidates[self.log10_p(candidates) <= log10_p]
        return float(reaching[0]) if reaching.size and (self.blocks or self.linear.any()) else None

    @cached_property
    def _cumulants(self) -> tuple[Floats, Floats]:
        """A grid of tilts λ, and log E exp(λT) at each for normal variables in place of signs."""
        eigenvalues = np.concatenate([np.linalg.eigvalsh(matrix) for _, matrix in self.blocks])
        tilts = np.arange(_TILTS) / _TILTS / max(2 * eigenvalues.max(), 1 / _MAX_TILT)
        quadratic = -np.log1p(-2 * np.outer(tilts, eigenvalues)).sum(axis=1)
        return tilts, (np.square(tilts) * np.square(self.linear).sum() + quadratic) / 2
