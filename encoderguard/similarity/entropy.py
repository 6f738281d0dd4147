"""The Kozachenko-Leonenko entropy estimator, in logs: Γ(1 + d/2) overflows from d = 342."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.errors import DataError

_BLOCK_VALUES = 1 << 23


def log_unit_ball(dimension: int) -> float:
    return dimension / 2 * math.log(math.pi) - math.lgamma(1 + dimension / 2)


def nearest_neighbours(
    parts: Sequence[Floats], joins: Sequence[tuple[int, ...]]
) -> tuple[Indices, Floats]:
    """Each point's nearest other point and the distance to it, as one row for each join.

    A join names parts that are set side by side. Their products add up, so each is taken once.
    """
    count = len(parts[0])
    half_squares = [np.einsum("nd,nd->n", part, part) / 2 for part in parts]
    neighbours, squares = np.empty((len(joins), count), np.int64), np.zeros((len(joins), count))
    size = max(1, _BLOCK_VALUES // max(count, *(part.shape[1] for part in parts)))
    for start in range(0, count, size):
        block = slice(start, start + size)
        nearness = [part[block] @ part.T for part in parts]
        for products, halves in zip(nearness, half_squares, strict=True):
            products -= halves
            np.fill_diagonal(products[:, block], -np.inf)
        for row, join in enumerate(joins):
            found = reduce(np.add, (nearness[number] for number in join)).argmax(axis=1)
            neighbours[row, block] = found
            # Taken afresh, since the products cancel to noise for close points.
            for part in (parts[number] for number in join):
                squares[row, block] += np.square(part[block] - part[found], dtype=float).sum(axis=1)
    return neighbours, np.sqrt(squares)


def entropies(
    parts: Sequence[Floats], joins: Sequence[tuple[int, ...]], tolerance: float = 0.0
) -> tuple[list[float], int] | None:
    """In nats, for each join, with the number of points used. None if fewer than 2 are distinct.

    A point is dropped from all parts if, in any join, it is within `tolerance` of an earlier one.
    """
    kept = reduce(np.intersect1d, map(_first_of_equals, parts))
    while (count := len(kept)) > 1:
        points = parts if count == len(parts[0]) else [part[kept] for part in parts]
        neighbours, distances = nearest_neighbours(points, joins)
        repeats = ((distances <= tolerance) & (neighbours < np.arange(count))).any(axis=0)
        if not repeats.any():
            widths = [sum(parts[number].shape[1] for number in join) for join in joins]
            return list(map(_estimate, distances, widths)), count
        kept = kept[~repeats]
    return None


def _first_of_equals(points: Floats) -> Indices:
    first: dict[int, int] = {}
    for index, row in enumerate(points):
        first.setdefault(hash(row.tobytes()), index)
    return np.array(list(first.values()))


def _estimate(distances: Floats, dimension: int) -> float:
    constant = math.log(len(distances) - 1) + log_unit_ball(dimension) + np.euler_gamma
    return float(dimension * np.log(distances).mean() + constant)


def entropy(points: Floats) -> float:
    """In nats, of N×d points. Duplicates are removed first."""
    if (found := entropies([points], [(0,)])) is None:
        raise DataError("An entropy needs at least 2 distinct points.")
    return found[0][0]
