"""Running a network on fixed images, to compare its answers with another's or with its own."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from PIL import Image

from encoderguard.arrays import Floats, Pixels

Network: TypeAlias = Callable[[Pixels], Floats]
"""A function from prepared images, N×S×S×3 at the input size S, to embeddings, N×d."""

FP32_TOLERANCE = 1e-4
"""How far rounding in float32 may move an answer, as a share of that answer's length."""


def trial_images(side: int) -> Pixels:
    """Return three fixed images, 3×`side`×`side`×3, for checking and timing a network.

    They are patches of colour at three scales, which a network treats more like photos than noise.
    """
    random = np.random.default_rng(0)
    grids = [random.integers(0, 256, (cells, cells, 3), dtype=np.uint8) for cells in (3, 9, 27)]
    return np.stack([np.asarray(Image.fromarray(grid).resize((side, side))) for grid in grids])


def relative_distance(found: Floats, expected: Floats) -> float:
    """Return the largest distance between matching rows, as a share of the expected row's length.

    It is infinite if the shapes differ, or if `found` is not finite.
    """
    if found.shape != expected.shape or not np.isfinite(found).all():
        return np.inf
    lengths = np.linalg.norm(expected, axis=1).clip(np.finfo(np.float32).tiny)
    return float(np.max(np.linalg.norm(found - expected, axis=1) / lengths))


def one_by_one(network: Network, images: Pixels) -> Floats:
    """Return the N×d embeddings of N prepared images, each run in a batch of its own."""
    return np.concatenate([network(image[None]) for image in images])
