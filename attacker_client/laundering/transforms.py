"""Affine maps of an embedding: the paper's shuffling, padding and transforming, and any other."""

from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats


@dataclass(frozen=True)
class OutputMap:
    """z ↦ z · matrix + offset."""

    matrix: Floats
    offset: Floats

    @classmethod
    def linear(cls, matrix: Floats) -> "OutputMap":
        return cls(matrix, np.zeros(matrix.shape[1]))

    @property
    def dimension(self) -> int:
        return len(self.offset)

    def then(self, later: "OutputMap") -> "OutputMap":
        return OutputMap(self.matrix @ later.matrix, self.offset @ later.matrix + later.offset)

    def shuffled(self, generator: np.random.Generator) -> "OutputMap":
        order = generator.permutation(self.dimension)
        return OutputMap(self.matrix[:, order], self.offset[order])

    def padded(self, zeros: int, generator: np.random.Generator) -> "OutputMap":
        places = generator.integers(self.dimension + 1, size=zeros)
        return OutputMap(np.insert(self.matrix, places, 0, 1), np.insert(self.offset, places, 0))

    def transformed(self, scale: float, shift: float) -> "OutputMap":
        return OutputMap(self.matrix * scale, self.offset * scale + shift)


def random_matrix(inputs: int, outputs: int, generator: np.random.Generator) -> Floats:
    """Gaussian, and scaled to keep lengths on average."""
    return generator.normal(scale=outputs**-0.5, size=(inputs, outputs))


def pruned(weights: Floats, share: float) -> Floats:
    """One layer's weights, with the smallest `share` of them set to zero."""
    kept = weights.flatten()
    kept[np.argsort(np.abs(kept))[: round(share * kept.size)]] = 0
    return kept.reshape(weights.shape)
