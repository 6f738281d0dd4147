"""Dealing one dataset out to the demo's parties, so that no two hold the same image."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from arbitrator.dataset_inference.pool import MIN_IMAGES_PER_SIDE
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

# Small, since in a fixed time many passes over few images leave the clearest trace.
POOL = 1_200
BUDGET = 8_000
_QUERIES = 8_400  # The thief asks for more than the budget, and is refused.
_MIN_TEST, _MAX_TEST = 2_000, 10_000

_MIN_IMAGES = 200
_MIN_POOL = 2 * MIN_IMAGES_PER_SIDE + 10  # Near duplicates in it count once.
_MAX_SIDE = 32


@dataclass(frozen=True)
class Shares:
    pool: ImageSet
    bystander: ImageSet
    """As many as the owner trains on."""
    queries: ImageSet
    """The probes are also fitted on these, with the labels that the thief never gets."""
    test: ImageSet
    budget: int


def deal(images: ImageSet, seed: int, progress: Progress) -> Shares:
    """With too few images for the full sizes, every share shrinks alike."""
    full = POOL + POOL // 2 + _QUERIES
    order = np.random.default_rng(derive_seed(seed, "shares")).permutation(len(images))
    drawn = images.select(order[: full + _MAX_TEST])
    pixels = Preprocessing.square(fitting_size(drawn, _MAX_SIDE)).prepare_all(drawn, progress)
    small = ImageSet.from_array(pixels, drawn.labels, name=images.name)
    small = small.select(list(small.distinct().values()))
    if len(small) < _MIN_IMAGES:
        raise DataError(
            f"The demo needs at least {_MIN_IMAGES} distinct images, and {images.name} has "
            f"{len(small)}. Give more, or leave out --data."
        )
    pool = _shrunk(POOL, len(small), full + _MIN_TEST, least=_MIN_POOL)
    queries = _shrunk(_QUERIES, len(small) - pool - pool // 2, _QUERIES + _MIN_TEST)
    sizes = (pool, pool // 2, queries, _MAX_TEST)
    parts = [small.select(slice(*ends)) for ends in pairwise([0, *accumulate(sizes)])]
    return Shares(parts[0], parts[1], parts[2], parts[3], budget=queries * BUDGET // _QUERIES)


def _shrunk(share: int, available: int, needed: int, least: int = 0) -> int:
    return max(least, min(share, share * available // needed))
