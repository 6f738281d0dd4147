"""Gaussian noise that an account and an image decide, so that asking twice gives nothing new."""

import hashlib
from collections.abc import Iterable

import numpy as np
from scipy.special import ndtri

from encoderguard.arrays import Floats


def keyed_noise(secret: str, names: Iterable[str], dimension: int) -> Floats:
    """A standard normal row for each name. From SHAKE-256, so that every release agrees."""
    streams = (hashlib.shake_256(f"{secret}:{name}".encode()) for name in names)
    drawn = np.frombuffer(b"".join(each.digest(4 * dimension) for each in streams), "<u4")
    noise: Floats = ndtri((drawn + 0.5) / 2**32).astype(np.float32).reshape(-1, dimension)
    return noise
