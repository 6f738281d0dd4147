"""The last step of an answer: the length, the scale and the type that the customer asked for."""

from typing import Any

import numpy as np
import pybase64

from encoderguard.api.schemas import EmbeddingType
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows


def shorten(rows: Floats, dimension: int, *, normalise: bool) -> Floats:
    """Return the first `dimension` values of N×d embeddings, scaled to length one if asked."""
    return unit_rows(rows[:, :dimension]) if normalise else rows[:, :dimension]


def encode_rows(rows: Floats, kind: EmbeddingType) -> list[Any]:
    """Return N×d values as N lists of numbers, or as N strings of float32 in base64.

    `int8` scales each row so that its largest magnitude is 127, which keeps its direction.
    `ubinary` packs 1 for each positive value, with the first in a byte's highest bit. `uint8` is
    `int8` plus 128, and `binary` is `ubinary` less 128.
    """
    if kind == "base64":
        return [pybase64.b64encode_as_string(row.tobytes()) for row in rows.astype("<f4")]
    values: Any = rows
    if kind in ("int8", "uint8"):
        largest = np.abs(rows).max(axis=1, keepdims=True)
        values = np.rint(127 * (rows / np.where(largest > 0, largest, 1))).astype(int)
        values += 128 * (kind == "uint8")
    elif kind in ("binary", "ubinary"):
        values = np.packbits(rows > 0, axis=1).astype(int) - 128 * (kind == "binary")
    return list(values.tolist())
