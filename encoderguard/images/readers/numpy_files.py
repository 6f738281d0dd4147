"""Reading `.npy` and `.npz` files, which are mapped from disk and never unpickled."""

import io
import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.scratch import map_stream

_MAX_HEADER_BYTES = 10_000


def parse_npy(content: NDArray[np.uint8]) -> NDArray[Any]:
    """Return the array in a `.npy` file's bytes, as a view of those bytes.

    Nothing is allocated, so a header that overstates the size does no harm.
    """
    header = io.BytesIO(content[:_MAX_HEADER_BYTES].tobytes())
    if npy_format.read_magic(header) == (1, 0):
        shape, fortran, dtype = npy_format.read_array_header_1_0(header)
    else:
        shape, fortran, dtype = npy_format.read_array_header_2_0(header)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never loaded; save a plain array")
    values = content[header.tell() :]
    if len(values) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its length does not fit the shape {shape} in its header")
    return np.asarray(values).view(dtype).reshape(shape, order="F" if fortran else "C")


def map_npy(path: Path) -> NDArray[Any]:
    """Return the array in a `.npy` file, mapped read-only from disk."""
    return parse_npy(np.memmap(path, dtype=np.uint8, mode="r"))


def is_npz(path: Path) -> bool:
    """Return whether a zip is an `.npz`: it has files, and all of them are `.npy`."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return bool(names) and all(name.endswith(".npy") for name in names)


def read_npz(path: Path, name: str) -> ImageSet:
    """Read the array `images` of an `.npz` file, or else its only array, and any `labels`."""
    with zipfile.ZipFile(path) as archive:
        keys = [member.removesuffix(".npy") for member in archive.namelist()]

        def read(key: str) -> NDArray[Any]:
            with archive.open(f"{key}.npy") as stream:
                return parse_npy(map_stream(stream))

        if "images" not in keys and len(keys) > 1:
            raise DataError(
                f"{name} holds the arrays {', '.join(keys)}. "
                "Save it with the names `images` and, if there are any, `labels`."
            )
        images = read("images" if "images" in keys else keys[0])
        return ImageSet.from_array(images, read("labels") if "labels" in keys else None, name=name)
