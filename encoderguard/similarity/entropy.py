"""The Kozachenko-Leonenko entropy estimator, in logs: Γ(1 + d/2) overflows from d = 342."""

import math

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.errors import DataError

_BLOCK_VALUES = 1 << 24


def log_unit_ball(dimension: int) -> float:
    return dimension / 2 * math.log(math.pi) - math.lgamma(1 + dimension / 2)


def nearest_neighbours(points: Floats) -> tuple[Indices, Floats]:
    """Each point's nearest other point, and the distance to it."""
    half_squares = np.einsum("nd,nd->n", points, points) / 2
    neighbours, distances = np.empty(len(points), dtype=np.int64), np.empty(len(points))
    size = max(1, _BLOCK_VALUES // max(points.shape))
    for start in range(0, len(points), size):
        block = slice(start, start + size)
        nearness = points[block] @ points.T
        nearness -= half_squares
        np.fill_diagonal(nearness[:, block], -np.inf)
        neighbours[block] = nearness.argmax(axis=1)
        # Taken afresh, since the product above cancels to noise for close points.
        gaps = (points[block] - points[neighbours[block]]).astype(np.float64)
        distances[block] = np.linalg.norm(gaps, axis=1)
    return neighbours, distances


def distinct_rows(points: Floats, tolerance: float = 0.0) -> Indices:
    """The first of each set of rows that are no further apart than `tolerance`."""
    first: dict[int, int] = {}
    for index, row in enumerate(points):
        first.setdefault(hash(row.tobytes()), index)
    kept = np.array(list(first.values()))
    while len(kept) > 1:
        neighbours, distances = nearest_neighbours(points[kept])
        repeats = (distances <= tolerance) & (neighbours < np.arange(len(kept)))
        if not repeats.any():
            break
        kept = kept[~repeats]
    return kept


def entropy(points: Floats) -> float:
    """In nats, of N×d points. Duplicates are removed first."""
    return entropy_of_distinct(points[distinct_rows(points)])


def entropy_of_distinct(points: Floats) -> float:
    count, dimension = points.shape
    if count < 2:
        raise DataError("An entropy needs at least 2 distinct points.")
    mean_log_distance = float(np.log(nearest_neighbours(points)[1]).mean())
    constant = math.log(count - 1) + log_unit_ball(dimension) + np.euler_gamma
    return float(dimension * mean_log_distance + constant)
