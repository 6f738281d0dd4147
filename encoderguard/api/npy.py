"""Arrays as `application/x-npy` bodies."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoderguard.errors import DataError, reported_as
from encoderguard.images.readers.numpy_files import parse_npy


def to_npy(array: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def from_npy(content: bytes, name: str) -> NDArray[Any]:
    with reported_as(DataError, f"{name} is not a .npy array"):
        return parse_npy(np.frombuffer(content, dtype=np.uint8))
