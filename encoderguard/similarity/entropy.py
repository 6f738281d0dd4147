"""The Kozachenko-Leonenko estimate of entropy, from the distances between nearest neighbours.

Several entropies of the same N points are estimated together. A **part** is an N×d array, and a
**join** is the indices of the parts that are set side by side for one estimate.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from encoderguard.arrays import Floats, Indices

_MAX_BLOCK_VALUES = 1 << 23


def log_unit_ball(dimension: int) -> float:
    """Return the log of the unit ball's volume. Its Γ(1 + d/2) alone overflows from d = 342."""
    return dimension / 2 * math.log(math.pi) - math.lgamma(1 + dimension / 2)


def nearest_neighbours(
    parts: Sequence[Floats], joins: Sequence[tuple[int, ...]]
) -> tuple[Indices, Floats]:
    """Return each point's nearest other point and the distance to it, both as joins × N.

    A join's inner products are the sum of its parts', so each part's are computed only once.
    """
    count = len(parts[0])
    half_squares = [np.einsum("nd,nd->n", part, part) / 2 for part in parts]
    neighbours, squares = np.empty((len(joins), count), np.int64), np.zeros((len(joins), count))
    size = max(1, _MAX_BLOCK_VALUES // max(count, *(part.shape[1] for part in parts)))
    for start in range(0, count, size):
        block = slice(start, start + size)
        nearness = [part[block] @ part.T for part in parts]
        for products, halves in zip(nearness, half_squares, strict=True):
            products -= halves
            np.fill_diagonal(products[:, block], -np.inf)
        for row, join in enumerate(joins):
            found = reduce(np.add, (nearness[number] for number in join)).argmax(axis=1)
            neighbours[row, block] = found
            # The distance is computed afresh, since the products cancel to noise for close points.
            for part in (parts[number] for number in join):
                squares[row, block] += np.square(part[block] - part[found], dtype=float).sum(axis=1)
    return neighbours, np.sqrt(squares)


def entropies(
    parts: Sequence[Floats], joins: Sequence[tuple[int, ...]], tolerance: float = 0.0
) -> tuple[list[float], int] | None:
    """Return each join's entropy in nats and the number of points used, or None if under 2.

    A point is dropped from all parts if, in any join, it is within `tolerance` of an earlier one.
    """
    kept = reduce(np.intersect1d, map(_distinct_rows, parts))
    while (count := len(kept)) > 1:
        points = parts if count == len(parts[0]) else [part[kept] for part in parts]
        neighbours, distances = nearest_neighbours(points, joins)
        repeats = ((distances <= tolerance) & (neighbours < np.arange(count))).any(axis=0)
        if not repeats.any():
            widths = [sum(parts[number].shape[1] for number in join) for join in joins]
            return list(map(_estimate, distances, widths)), count
        kept = kept[~repeats]
    return None


def _distinct_rows(points: Floats) -> Indices:
    """Return the index at which each distinct row first appears."""
    first: dict[int, int] = {}
    for index, row in enumerate(points):
        first.setdefault(hash(row.tobytes()), index)
    return np.array(list(first.values()))


def _estimate(distances: Floats, dimension: int) -> float:
    constant = math.log(len(distances) - 1) + log_unit_ball(dimension) + np.euler_gamma
    return float(dimension * np.log(distances).mean() + constant)
