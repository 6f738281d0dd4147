"""Reading IDX files, the format of MNIST and Fashion-MNIST, whether gzipped or not."""

import gzip
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.containers import Files, Opener
from encoderguard.images.readers.listing import Listing
from encoderguard.images.scratch import map_stream

_UNSIGNED_BYTES = b"\0\0\x08"
_IMAGES_FILE = re.compile(
    r"(train|validation|test|t10k|extra|unlabeled)-images[-.]idx3-ubyte(?:\.gz)?"
)


@contextmanager
def _open(opener: Opener) -> Iterator[IO[bytes]]:
    with opener() as stream:
        is_gzipped = stream.read(2) == b"\x1f\x8b"
    with opener() as stream:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=stream, mode="rb")) if is_gzipped else stream


def is_idx(opener: Opener) -> bool:
    """Return whether the file is an IDX file of unsigned bytes."""
    with _open(opener) as stream:
        return stream.read(3) == _UNSIGNED_BYTES


def find_parts(files: Files) -> dict[PurePosixPath, str]:
    """Return the files that are named as MNIST's images are, each with its part."""
    return {
        path: match[1].replace("t10k", "test")
        for path in files
        if (match := _IMAGES_FILE.fullmatch(path.name))
        # Unpacking often leaves the gzipped file beside its content.
        and not (path.suffix == ".gz" and path.with_suffix("") in files)
    }


def _read_array(opener: Opener, name: str) -> NDArray[np.uint8]:
    with _open(opener) as stream:
        rank = stream.read(4)[3]
        shape = [int.from_bytes(stream.read(4), "big") for _ in range(rank)]
        values = map_stream(stream)
    if len(values) != math.prod(shape):
        raise DataError(f"{name} is cut short or damaged: its header promises the shape {shape}.")
    return np.asarray(values).reshape(shape)


def read_idx(listing: Listing, path: PurePosixPath) -> ImageSet:
    """Read an IDX file of images, with labels from the matching `labels-idx1` file beside it."""
    name = listing.name_of(path)
    images = _read_array(listing.files[path], name)
    if images.ndim == 1:
        raise DataError(f"{name} holds labels. Name the images file, and its labels will be found.")
    stem = path.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    for sibling in (path.with_name(stem), path.with_name(f"{stem}.gz")):
        if "images" in path.name and (opener := listing.find(sibling)):
            labels = _read_array(opener, listing.name_of(sibling))
            return ImageSet.from_array(images, labels, name=name)
    return ImageSet.from_array(images, name=name)
