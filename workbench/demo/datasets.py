"""Splitting one dataset among the demo's parties, so that no two hold the same image."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from arbitrator.dataset_inference.pool import MIN_IMAGES_PER_SIDE
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

# The pool is small, since in a fixed time many passes over few images leave the clearest trace.
POOL_SIZE = 1_200
BUDGET = 8_000
_QUERIES = 8_400  # The thief asks for more than the budget, and is refused.
_MIN_TEST, _MAX_TEST = 2_000, 10_000

_MIN_IMAGES = 200
_MIN_POOL_SIZE = 2 * MIN_IMAGES_PER_SIDE + 10  # With a margin, since near duplicates count once.
_MAX_SIDE = 32


@dataclass(frozen=True)
class DemoImages:
    """Each party's images, and the query budget of every account."""

    pool: ImageSet
    """The images that the owner enrols, and trains on half of."""
    independent: ImageSet
    """The independent encoder's training images, as many as the owner trains on."""
    queries: ImageSet
    """The thief's images. Linear probes are fitted on them too, with labels that no thief gets."""
    test: ImageSet
    budget: int


def split_images(images: ImageSet, seed: int, progress: Progress) -> DemoImages:
    """Split distinct images at random. If there are too few, every part shrinks in proportion."""
    full = POOL_SIZE + POOL_SIZE // 2 + _QUERIES
    order = np.random.default_rng(derive_seed(seed, "shares")).permutation(len(images))
    drawn = images.select(order[: full + _MAX_TEST])
    pixels = Preprocessing.square(fitting_input_size(drawn, _MAX_SIDE)).prepare_all(drawn, progress)
    small = ImageSet.from_array(pixels, drawn.labels, name=images.name)
    small = small.select(list(small.distinct().values()))
    if len(small) < _MIN_IMAGES:
        raise DataError(
            f"The demo needs at least {_MIN_IMAGES} distinct images, and {images.name} has "
            f"{len(small)}. Give more, or leave out --data."
        )
    pool = _scaled_down(POOL_SIZE, len(small), full + _MIN_TEST, minimum=_MIN_POOL_SIZE)
    queries = _scaled_down(_QUERIES, len(small) - pool - pool // 2, _QUERIES + _MIN_TEST)
    sizes = (pool, pool // 2, queries, _MAX_TEST)
    parts = [small.select(slice(*ends)) for ends in pairwise([0, *accumulate(sizes)])]
    return DemoImages(parts[0], parts[1], parts[2], parts[3], budget=queries * BUDGET // _QUERIES)


def _scaled_down(size: int, available: int, needed: int, minimum: int = 0) -> int:
    return max(minimum, min(size, size * available // needed))
