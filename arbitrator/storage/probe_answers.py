"""Reading and checking the answers to its probes that an owner commits in place of an encoder."""

import hashlib
from pathlib import Path

import numpy as np

from arbitrator.limits import MAX_DIMENSION
from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import DataError, reported_as
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.images.readers.numpy_files import map_npy

MAX_BODY_BYTES = (MAX_PROBES + 1) * MAX_DIMENSION * 4
"""The size of the largest float32 answers, with a row's room for the file's header."""
# The readings take fourth powers, which must neither overflow nor vanish.
_LOWEST_PEAK, _HIGHEST_PEAK = 1e-8, 1e8


def read_answers(path: Path) -> Floats:
    """Return the N×d float32 answers in a `.npy` file, or refuse a file that no claim could use."""
    with reported_as(DataError, "The body must be a .npy array of answers"):
        array = map_npy(path)
    if array.dtype.kind != "f" or array.ndim != 2 or not array.size:
        raise DataError(
            f"The answers must be N×d floats, and these are {array.dtype} of shape {array.shape}."
        )
    if len(array) > MAX_PROBES or array.shape[1] > MAX_DIMENSION:
        raise DataError(
            f"The limit is {MAX_PROBES:,} answers of {MAX_DIMENSION:,} dimensions, and these are "
            f"{len(array):,} of {array.shape[1]:,}."
        )
    if not _LOWEST_PEAK <= (peak := float(np.abs(array).max())) <= _HIGHEST_PEAK:
        raise DataError(
            f"The answers' largest magnitude must lie between {_LOWEST_PEAK:g} and "
            f"{_HIGHEST_PEAK:g}, and it is {peak:g}. Check the model that gave them."
        )
    answers = np.array(array, "<f4", order="C")
    require_informative(answers, "The model behind the answers")
    return answers


def answers_identity(answers: Floats, side: int) -> str:
    """Return the SHA-256 of `SIDE:NxD:` and the answers' little-endian float32 values."""
    digest = hashlib.sha256(f"{side}:{len(answers)}x{answers.shape[1]}:".encode())
    digest.update(answers.data)
    return digest.hexdigest()
