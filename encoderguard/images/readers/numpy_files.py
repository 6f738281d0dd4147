"""Reading `.npy` and `.npz` files, which are mapped from disk and never unpickled."""

import io
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.parts import is_part_name
from encoderguard.images.scratch import map_stream

_MAX_HEADER_BYTES = 10_000
# Keras writes `x_train`, and MedMNIST `train_images`.
_IMAGES_KEY = re.compile(r"(?:(?P<before>[a-z]+)_)?(?P<noun>images|x|X)(?:_(?P<after>[a-z]+))?")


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


def _keys(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [member.removesuffix(".npy") for member in archive.namelist()]


def find_parts(path: Path, name: str) -> dict[str, str | None]:
    """Return the names of an `.npz` file's arrays of images, each with its part if it has one.

    They are `images`, the only array, names such as `x_train` and `test_images`, or else `x`.
    """
    keys = _keys(path)
    if "images" in keys or len(keys) == 1:
        return {"images" if "images" in keys else keys[0]: None}
    matches = filter(None, map(_IMAGES_KEY.fullmatch, keys))
    named = {match[0]: match["before"] or match["after"] or "" for match in matches}
    parts: dict[str, str | None] = {key: part for key, part in named.items() if is_part_name(part)}
    parts = parts or {key: None for key in keys if key in ("x", "X")}
    if not parts:
        raise DataError(
            f"{name} holds the arrays {', '.join(keys)}. "
            "Save it with the names `images` and, if there are any, `labels`."
        )
    return parts


def read_npz(path: Path, name: str, key: str | None = None) -> ImageSet:
    """Read one of the arrays that `find_parts` names, with its labels.

    Without `key`, the file must have only one array of images.
    """
    if key is None:
        key, *others = find_parts(path, name)
        if others:
            raise DataError(f"{name} holds several sets: {key}, {', '.join(others)}. Give one.")
    keys = _keys(path)
    label_key = next((found for found in _label_keys(key) if found in keys), None)
    with zipfile.ZipFile(path) as archive:

        def read(array: str) -> NDArray[Any]:
            with archive.open(f"{array}.npy") as stream:
                return parse_npy(map_stream(stream))

        labels = None if label_key is None else _from_one_hot(read(label_key))
        return ImageSet.from_array(read(key), labels, name=name)


def _label_keys(key: str) -> list[str]:
    """Return the names that the labels of an array of images may have, as `y_test` for `x_test`."""
    if key == "images" or not (match := _IMAGES_KEY.fullmatch(key)):
        return ["labels"]
    start, end = match.span("noun")
    return [key[:start] + noun + key[end:] for noun in ("labels", "y", "Y")]


def _from_one_hot(labels: NDArray[Any]) -> NDArray[Any]:
    """Return N×K one-hot labels as class numbers, and any other labels as they are."""
    is_matrix = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "biuf"
    if is_matrix and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        return np.asarray(labels.argmax(axis=1))
    return labels
