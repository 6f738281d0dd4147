"""What a table of searches leaves unsaid: which results are best, and what was searched."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from encoderguard.arrays import Floats, Indices

_MIN_AGREEING = 0.9
_MIN_SPAN = 0.9
_CHANCE_OF_A_PART = 0.01


def sign_of_best_first(queries: Indices, values: Floats, is_query: NDArray[np.bool_]) -> int | None:
    """Return 1 if each search's best result has its least value, −1 if its greatest, or None.

    Each row is one result, and `is_query` says if that is the query itself, which is its own best
    result. Otherwise rows whose values rise, or fall, within every search are taken as best first.
    """
    order = np.argsort(queries, kind="stable")
    _, starts, search = np.unique(queries[order], return_index=True, return_inverse=True)
    values, is_query = values[order], is_query[order]
    signs = [1, -1]
    if is_query.any():
        for sign in signs:
            least = np.minimum.reduceat(sign * values, starts)[search]
            if np.mean((sign * values == least)[is_query]) >= _MIN_AGREEING:
                return sign
    steps = np.diff(values)[np.diff(search) == 0]
    return next((sign for sign in signs if (sign * steps >= 0).all()), None)


def searched_images(searches: Mapping[int, Sequence[int]], count: int) -> list[int]:
    """Return which of `count` images were searched: the queries in order, and then the rest.

    If the queries are the first images, those are all up to the last result, as in a `.npy`.
    Otherwise they are all images, or only the named ones if the searches clearly cover a part.
    """
    queries = sorted(searches)
    found = {each for query, results in searches.items() for each in results if each != query}
    named = found.union(queries)
    if queries[-1] == len(queries) - 1:
        return list(range(max(named) + 1))
    # Where only a part is searched, the queries turn up as results more often than other images.
    chance = bdtrc(len(found.intersection(queries)) - 1, len(queries), len(found) / count)
    is_part = max(named) - min(named) + 1 < _MIN_SPAN * count or chance < _CHANCE_OF_A_PART
    unnamed = [] if is_part else sorted(set(range(count)) - named)
    # Results come last, since rankings speak of the images up to their last result.
    return [*queries, *unnamed, *sorted(found.difference(queries))]
