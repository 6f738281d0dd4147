"""A set of images that are read one at a time, so that it may be larger than memory."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Indices, Pixels
from encoderguard.errors import DataError, reported_as
from encoderguard.images.decoder import (
    array_to_rgb,
    check_image_array,
    decode_image,
    encode_png,
    pixel_hash,
)


class ImageSource(Protocol):
    """The storage behind an `ImageSet`, which gives one image at a time by its row number."""

    def pixels(self, row: int) -> Pixels:
        """Return the image as uint8 H×W×3 RGB."""

    def encoded(self, row: int) -> bytes:
        """Return the bytes of the image's original file, or of a PNG if there is no such file."""


@dataclass(frozen=True)
class _ArraySource:
    array: Pixels

    def pixels(self, row: int) -> Pixels:
        return array_to_rgb(self.array[row])

    def encoded(self, row: int) -> bytes:
        return encode_png(self.pixels(row))


@dataclass(frozen=True)
class FileSource:
    """An `ImageSource` of image files, whether they are on disk, in an archive or in memory."""

    read: Callable[[int], bytes]
    """A function that returns the bytes of the file in a row."""
    describe: Callable[[int], str]
    """A function that returns what error messages call the file in a row."""

    def pixels(self, row: int) -> Pixels:
        """Read the file in this row, and decode it to uint8 H×W×3 RGB."""
        return decode_image(self.encoded(row), self.describe(row))

    def encoded(self, row: int) -> bytes:
        """Return the bytes of the file in this row, or raise `DataError` if it is unreadable."""
        with reported_as(DataError, f"Cannot read {self.describe(row)}"):
            return self.read(row)


class _JoinedSource:
    def __init__(self, parts: Sequence[ImageSet]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]

    def pixels(self, row: int) -> Pixels:
        part, index = self._locate(row)
        return part[index]

    def encoded(self, row: int) -> bytes:
        part, index = self._locate(row)
        return part.encoded(index)

    def _locate(self, row: int) -> tuple[ImageSet, int]:
        number = bisect_right(self._starts, row) - 1
        return self._parts[number], row - self._starts[number]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """An ordered set of images, perhaps with labels. Each image is read only when it is needed.

    Get one from `load_images` or `ImageSet.from_array`. Indexing and iterating give single images
    as uint8 H×W×3 RGB arrays, which may differ in size. `select` and `sample` give subsets.
    """

    name: str
    """What error messages call the set."""
    source: ImageSource
    """The storage from which the images are read."""
    rows: Indices
    """The row of `source` that holds each image."""
    labels: NDArray[Any] | None = None
    """Each image's label, as an integer or a class name, or None if the set has no labels."""
    label_names: tuple[str, ...] = ()
    """The class names that integer labels stand for, if the dataset's file gives them."""

    @classmethod
    def from_array(
        cls, images: NDArray[Any], labels: NDArray[Any] | None = None, *, name: str = "the array"
    ) -> ImageSet:
        """Make a set from a uint8 array of N×H×W, or N×H×W×C with 1, 3 or 4 channels.

        The images are not copied. `labels` has the shape N or N×1. Raises `DataError` if either
        array has another shape, or if the images have another type.
        """
        check_image_array(images, name)
        if labels is not None:
            if labels.shape not in ((len(images),), (len(images), 1)):
                raise DataError(
                    f"{name} has {len(images):,} images, and labels of shape {labels.shape}. "
                    "Give one label for each image."
                )
            labels = np.array(labels).reshape(-1)
        return cls(name, _ArraySource(images), np.arange(len(images)), labels)

    @classmethod
    def join(cls, parts: Sequence[ImageSet], *, name: str) -> ImageSet:
        """Concatenate sets, in order. The result has labels only if every part has them."""
        if len(parts) == 1:
            return replace(parts[0], name=name)
        known = [part.labels for part in parts if part.labels is not None]
        labels = np.concatenate(known) if len(known) == len(parts) else None
        names = parts[0].label_names if len({part.label_names for part in parts}) == 1 else ()
        return cls(name, _JoinedSource(parts), np.arange(sum(map(len, parts))), labels, names)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pixels:
        return self.source.pixels(int(self.rows[index]))

    def __iter__(self) -> Iterator[Pixels]:
        return (self[index] for index in range(len(self)))

    def encoded(self, index: int) -> bytes:
        """Return the bytes of an image's original file, or of a PNG if there is no such file."""
        return self.source.encoded(int(self.rows[index]))

    def select(self, which: slice | Indices | Sequence[int]) -> ImageSet:
        """Return the images at a slice or a sequence of indices as a set, with their labels."""
        key = which if isinstance(which, slice) else np.asarray(which, dtype=np.int64)
        labels = None if self.labels is None else self.labels[key]
        return replace(self, rows=self.rows[key], labels=labels)

    def sample(self, count: int, seed: int) -> ImageSet:
        """Return at most `count` images, drawn at random without replacement and kept in order."""
        return self.select(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hashes(self) -> list[str]:
        """Return the SHA-256, in hex, of each image's size and pixels. This reads every image."""
        return [pixel_hash(image) for image in self]

    def distinct(self) -> dict[str, int]:
        """Map the hash of each distinct image to the index at which the image first appears."""
        first: dict[str, int] = {}
        for index, digest in enumerate(self.hashes()):
            first.setdefault(digest, index)
        return first

    def require_labels(self) -> NDArray[Any]:
        """Return the labels, or raise `DataError` if the set has none."""
        if self.labels is None:
            raise DataError(
                f"{self.name} has no labels. Put every image in a sub-folder named for its class, "
                "or use a format that holds labels."
            )
        return self.labels

    def class_names(self) -> list[str]:
        """Return each image's class as text: its name in `label_names`, or else the label itself.

        Raises `DataError` if the set has no labels.
        """
        names = dict(enumerate(self.label_names))
        return [_as_text(names.get(label, label)) for label in self.require_labels().tolist()]


def _as_text(label: object) -> str:
    """Return a label as text that JSON can hold, escaping what is not UTF-8 in a folder's name."""
    raw = label if isinstance(label, bytes) else str(label).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
