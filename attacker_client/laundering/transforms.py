"""The arithmetic of laundering: affine maps of an embedding, and the pruning of weights."""

from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.errors import DataError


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


def principal_map(embeddings: Floats, components: int | None, *, whiten: bool, seed: int) -> Floats:
    """Return the d×k matrix that maps N×d embeddings to their leading principal components.

    Without a number of `components`, k is the number of directions in which the embeddings vary.
    With `whiten`, each component gets a variance of one, and they are rotated at random.
    """
    variances, matrix = principal_axes(embeddings, components)
    size = len(variances)
    if size < (components or 1):
        raise DataError(
            f"The embeddings vary in only {size} directions. Lower --keep-components, or give "
            "more images to --fit-on."
        )
    if whiten:
        rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]
        matrix = matrix / np.sqrt(variances) @ rotation
    return matrix


def prune_weights(weights: Floats, share: float) -> Floats:
    """Return one layer's weights, with the smallest `share` of them set to zero."""
    kept = weights.flatten()
    kept[np.argsort(np.abs(kept))[: round(share * kept.size)]] = 0
    return kept.reshape(weights.shape)
