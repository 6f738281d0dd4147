"""Gaussian noise that a secret and a key decide, so that asking twice gives nothing new."""

import hashlib
from collections.abc import Iterable

import numpy as np
from scipy.special import ndtri

from encoderguard.arrays import Floats


def keyed_noise(secret: str, row_keys: Iterable[str], dimension: int) -> Floats:
    """Return N×`dimension` standard normal values, with a row for each of the N keys.

    They are drawn from SHAKE-256, so that every release and every machine agrees on them.
    """
    streams = (hashlib.shake_256(f"{secret}:{key}".encode()) for key in row_keys)
    drawn = np.frombuffer(b"".join(each.digest(4 * dimension) for each in streams), "<u4")
    noise: Floats = ndtri((drawn + 0.5) / 2**32).astype(np.float32).reshape(-1, dimension)
    return noise
