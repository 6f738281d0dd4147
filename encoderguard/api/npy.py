"""Arrays as `application/x-npy` bodies."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoderguard.errors import DataError, reported_as
from encoderguard.images.readers.numpy_files import parse_npy


def to_npy(array: NDArray[Any]) -> bytes:
    """Return an array as the bytes of a .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def from_npy(content: bytes, name: str) -> NDArray[Any]:
    """Parse the bytes of a .npy file. `name` is what an error calls them."""
    with reported_as(DataError, f"{name} is not a .npy array"):
        return parse_npy(np.frombuffer(content, dtype=np.uint8))
