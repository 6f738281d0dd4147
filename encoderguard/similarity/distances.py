"""Similarity scores that compare coordinates, from appendix G of Dziedzic et al. (2022)."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows


def row_distances(first: Floats, second: Floats) -> dict[str, Floats]:
    """Return each image's `cosine`, `l1`, `l2` and `linf` between two N×d sets of embeddings.

    Each row is first centred and scaled to length one. `l2` is halved, so that it is from 0 to 1.
    """
    first, second = (unit_rows(rows - rows.mean(axis=1, keepdims=True)) for rows in (first, second))
    gap = np.abs(first - second)
    return {
        "cosine": np.einsum("nd,nd->n", first, second).clip(-1, 1),
        "l1": gap.sum(axis=1),
        "l2": np.linalg.norm(gap, axis=1) / 2,
        "linf": gap.max(axis=1),
    }
