"""Recognising a model whose weights are out of reach, by its answers to three fixed images."""

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import row_cosines

# Another engine or fp16 stays within these bounds. A model that was trained further does not.
_MIN_COSINE = 0.995
_LENGTH_TOLERANCE = 0.03
_SIDE = 96


def identifying_images() -> Pixels:
    """Return the three images, 3×96×96×3. Marks store the answers to them, so they never change.

    They are patches of colour on gradients, from integer formulas that no library's update alters.
    """
    rows, columns, channels = np.indices((_SIDE, _SIDE, 3))
    images = []
    for patch in (48, 24, 12):
        cell = (rows // patch) * 31 + (columns // patch) * 17 + channels * 7 + patch
        colour = (cell * cell * 37 + cell * 101) % 160
        images.append(colour + (rows * channels + columns * (2 - channels)) // 2)
    return np.array(images, np.uint8)


def describe_difference(found: Floats, expected: Floats) -> str | None:
    """Say how K×d answers differ from those expected of the same model, or return None."""
    if found.shape != expected.shape:
        return f"its answers have {found.shape[1]:,} dimensions, and not {expected.shape[1]:,}"
    if not (cosine := float(row_cosines(found, expected).min())) >= _MIN_COSINE:
        return f"its answers to trial images have a cosine of {cosine:.3f} to the expected ones"
    ratios = np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
    if abs((ratio := float(ratios[np.abs(ratios - 1).argmax()])) - 1) > _LENGTH_TOLERANCE:
        return f"its answers are {ratio:.3g} times as long as expected"
    return None
