"""Reading and checking the file of a suspect's outputs that a claimant uploads."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from arbitrator.limits import MAX_DIMENSION
from encoderguard.errors import DataError, reported_as
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.images.readers.numpy_files import map_npy


def read_outputs(path: Path, kind: OutputKind) -> SuspectOutputs:
    """Return the outputs in a `.npy` file, or refuse a file that no claim could use."""
    with reported_as(DataError, "The body must be a .npy array of outputs"):
        array = map_npy(path)
    _require_narrow(array)
    outputs = SuspectOutputs.of(array, kind, images=MAX_PROBES, name="The file")
    _require_narrow(outputs.values)  # Bits have been unpacked.
    return outputs


def _require_narrow(array: NDArray[Any]) -> None:
    if (width := math.prod(array.shape[1:])) > MAX_DIMENSION:
        raise DataError(
            f"The limit is {MAX_DIMENSION:,} values or bits in a row, and the file has {width:,}. "
            "Keep only the first columns."
        )


def outputs_identity(outputs: SuspectOutputs) -> str:
    """Return the SHA-256 of `KIND:RxC:` and the outputs' values as little-endian float32.

    So the same outputs have one identity, whichever kind of file they were saved in.
    """
    values = np.ascontiguousarray(outputs.values, "<f4")
    digest = hashlib.sha256(f"{outputs.kind}:{len(values)}x{values.shape[1]}:".encode())
    digest.update(values.data)
    return digest.hexdigest()
