"""Reading IDX files, the format of MNIST and Fashion-MNIST, whether gzipped or not."""

import gzip
import math
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.containers import read_start
from encoderguard.images.scratch import map_stream

_UNSIGNED_BYTES = b"\0\0\x08"


def _open(path: Path) -> IO[bytes]:
    is_gzipped = read_start(path, 2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_gzipped else path.open("rb")


def is_idx(path: Path) -> bool:
    """Return whether the file is an IDX file of unsigned bytes."""
    with _open(path) as stream:
        return stream.read(3) == _UNSIGNED_BYTES


def _read_array(path: Path) -> NDArray[np.uint8]:
    with _open(path) as stream:
        rank = stream.read(4)[3]
        shape = [int.from_bytes(stream.read(4), "big") for _ in range(rank)]
        values = map_stream(stream)
    if len(values) != math.prod(shape):
        raise DataError(f"{path} is cut short or damaged: its header promises the shape {shape}.")
    return np.asarray(values).reshape(shape)


def read_idx(path: Path, name: str) -> ImageSet:
    """Read an IDX file of images, with labels from the matching `labels-idx1` file beside it."""
    images = _read_array(path)
    if images.ndim == 1:
        raise DataError(f"{name} holds labels. Name the images file, and its labels will be found.")
    stem = path.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    siblings = (path.with_name(stem), path.with_name(f"{stem}.gz"))
    found = [file for file in siblings if file.is_file() and "images" in path.name]
    return ImageSet.from_array(images, _read_array(found[0]) if found else None, name=name)
