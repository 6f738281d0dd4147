"""Recognising which kind of outputs an array of numbers holds.

Outputs that are read as another kind lose the mark, and would look like those of an innocent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoderguard.embeddings import has_unit_length
from encoderguard.fingerprint.detection.output_kinds import OutputKind
from encoderguard.fingerprint.detection.probabilities import (
    are_top_few,
    as_probabilities,
    sum_to_one,
)

_SAMPLED_ROWS = 1_000
# Packed bits have a spread of 1. Quantised vectors have about 0.3, or 0.5 if 1% are clipped.
_MIN_PACKED_SPREAD = 0.75
_MAX_QUANTISED_SPREAD = 0.55
_MAX_PACKED_TOGETHERNESS = 2
_MIN_EXPECTED_REPEATS = 15
_MIN_UNIT_DIMENSION = 8


@dataclass(frozen=True)
class Recognition:
    """What an array seems to hold."""

    kind: OutputKind
    description: str
    remedy: str = ""
    """A sentence on how to hand in an array that only looks like this kind."""


def recognise(rows: NDArray[Any], images: int) -> Recognition | None:
    """Return what N×d finite numbers about so many `images` seem to be, or None if nothing shows.

    Logits and embeddings of varying lengths look alike, and either can be read as the other.
    """
    rows = rows[:: max(1, len(rows) // _SAMPLED_ROWS)]
    numbers = rows.astype(np.float64)
    if _are_probabilities(numbers):
        remedy = "If they are sparse vectors after all, scale each to length 1."
        description = "class probabilities, or the top few of them"
        return Recognition("scores", description, remedy if np.mean(numbers == 0) >= 0.5 else "")
    if numbers.max() <= 0 and _are_probabilities(np.exp(numbers)):
        return Recognition("scores", "logarithms of class probabilities")
    if has_two_values(numbers):
        return Recognition("bits", "bits, as there are only two values")
    if not are_whole(numbers):
        if rows.shape[1] >= _MIN_UNIT_DIMENSION and has_unit_length(numbers):
            return Recognition("embeddings", "embeddings, as each row has length 1")
        return None
    if _are_positions(numbers, images):
        return Recognition("rankings", "the positions of search results")
    if (packed := as_bytes(rows)) is None:
        return None
    spread, is_sparse = _spread_of_bytes(packed), _bits_go_together(packed)
    if spread >= _MIN_PACKED_SPREAD and not is_sparse:
        remedy = "If they are quantised vectors after all, divide them by 127."
        return Recognition("bits", "packed bits", remedy)
    if spread <= _MAX_QUANTISED_SPREAD or is_sparse:
        remedy = "If they are packed bits after all, unpack them with numpy.unpackbits."
        return Recognition("embeddings", "vectors quantised to 8 bits", remedy)
    return None


def are_whole(numbers: NDArray[Any]) -> bool:
    """Return whether finite numbers are all whole, whatever their type."""
    return numbers.dtype.kind != "f" or bool((numbers == np.rint(numbers)).all())


def has_two_values(numbers: NDArray[Any]) -> bool:
    """Return whether the numbers take at most two values, such as 0 and 1, or −1 and 1."""
    return bool(((numbers == numbers.min()) | (numbers == numbers.max())).all())


def as_bytes(rows: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return numbers as bytes, or None if they are not. Signed ones are offset, as Cohere's are."""
    offset = 128 if rows.dtype == np.int8 or rows.min() < 0 else 0
    if not are_whole(rows) or float(rows.min()) < -offset or float(rows.max()) > 255 - offset:
        return None
    return (rows.astype(np.int16) + offset).astype(np.uint8)


def rows_with_repeats(positions: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which rows of Q×k positions hold one twice. The padding, −1, may repeat."""
    ordered = np.sort(positions, axis=1)
    return np.asarray(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(axis=1))


def _are_probabilities(rows: NDArray[np.float64]) -> bool:
    if rows.shape[1] < 2 or (probabilities := as_probabilities(rows)) is None:
        return False
    return sum_to_one(probabilities) or are_top_few(probabilities)


def _are_positions(rows: NDArray[np.float64], images: int) -> bool:
    """Return whether whole numbers lack the repeats within a row that chance would give them."""
    if rows.min() < -1:
        return False
    repeats = rows_with_repeats(rows)
    if 255 < rows.max() <= images:
        return bool(repeats.mean() < 0.5)
    results = (rows >= 0).sum(axis=1)
    pairs = np.sum(results * (results - 1) / 2)
    return not repeats.any() and pairs / (rows.max() + 1) >= _MIN_EXPECTED_REPEATS


def _spread_of_bytes(packed: NDArray[np.uint8]) -> float:
    """Return the bytes' variance, as a share of what it would be if their bits were shuffled.

    A packed byte's highest bits vary as freely as its lowest. A quantised number's do not.
    """
    shuffled = np.unpackbits(packed, axis=1).var(axis=0).mean() * sum(4**bit for bit in range(8))
    return float(packed.var(axis=0).mean() / shuffled) if shuffled else 0.0


def _bits_go_together(packed: NDArray[np.uint8]) -> bool:
    """Return whether a byte's bits rise and fall together far more than those of several bytes.

    They do in quantised vectors that are mostly zero, whose spread can be that of packed bits.
    """
    bits = np.unpackbits(packed, axis=1)
    within = bits.reshape(len(bits), -1, 8).sum(axis=2).var(axis=0).mean()
    across = bits.reshape(len(bits), 8, -1).sum(axis=1).var(axis=0).mean()
    return bool(within > _MAX_PACKED_TOGETHERNESS * across)
