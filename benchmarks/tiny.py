"""A `tiny` encoder and its input. Neither weights nor pixels change the speed."""

from pathlib import Path

import numpy as np

import encoderguard
from encoderguard.arrays import Pixels

SIDE = 32


def noise_images(count: int, side: int = SIDE) -> Pixels:
    """Make square images of random pixels."""
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


def save_tiny(folder: Path) -> Path:
    """Save an untrained `tiny` encoder as a bundle, and return its folder."""
    images = encoderguard.ImageSet.from_array(noise_images(2))
    encoderguard.save_bundle(encoderguard.train_simclr(images, encoderguard.Schedule(0)), folder)
    return folder
