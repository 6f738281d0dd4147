"""The arithmetic of laundering: affine maps of an embedding, and the pruning of weights."""

from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats


@dataclass(frozen=True)
class OutputMap:
    """The affine map z ↦ z · matrix + offset, from d dimensions to k. The matrix is d×k."""

    matrix: Floats
    offset: Floats

    @classmethod
    def linear(cls, matrix: Floats) -> "OutputMap":
        """Return the map that multiplies by the d×k matrix and adds nothing."""
        return cls(matrix, np.zeros(matrix.shape[1]))

    @property
    def dimension(self) -> int:
        """The number of dimensions that the map gives, k."""
        return len(self.offset)

    def then(self, later: "OutputMap") -> "OutputMap":
        """Return the map that applies this one first, and `later` second."""
        return OutputMap(self.matrix @ later.matrix, self.offset @ later.matrix + later.offset)

    def transformed(self, scale: float, shift: float) -> "OutputMap":
        """Return this map with every output multiplied by `scale`, and then raised by `shift`."""
        return OutputMap(self.matrix * scale, self.offset * scale + shift)


def prune_weights(weights: Floats, share: float) -> Floats:
    """Return one layer's weights, with the smallest `share` of them set to zero."""
    kept = weights.flatten()
    kept[np.argsort(np.abs(kept))[: round(share * kept.size)]] = 0
    return kept.reshape(weights.shape)
