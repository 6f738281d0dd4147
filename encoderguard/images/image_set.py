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
    """Where a set's images lie."""

    def pixels(self, row: int) -> Pixels: ...

    def encoded(self, row: int) -> bytes: ...


@dataclass(frozen=True)
class _ArraySource:
    array: Pixels

    def pixels(self, row: int) -> Pixels:
        return array_to_rgb(self.array[row])

    def encoded(self, row: int) -> bytes:
        return encode_png(self.pixels(row))


@dataclass(frozen=True)
class FileSource:
    """Image files, wherever they are kept."""

    read: Callable[[int], bytes]
    describe: Callable[[int], str]

    def pixels(self, row: int) -> Pixels:
        return decode_image(self.encoded(row), self.describe(row))

    def encoded(self, row: int) -> bytes:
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
    """Indexing gives one image as RGB pixels. Labels are integers or names, or None."""

    name: str
    source: ImageSource
    rows: Indices
    labels: NDArray[Any] | None = None
    label_names: tuple[str, ...] = ()
    """What the integer labels stand for, where the file says."""

    @classmethod
    def from_array(
        cls, images: NDArray[Any], labels: NDArray[Any] | None = None, *, name: str = "the array"
    ) -> ImageSet:
        """From uint8 N×H×W or N×H×W×C."""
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
        """The image as a file: the original where there is one, else a PNG."""
        return self.source.encoded(int(self.rows[index]))

    def select(self, which: slice | Indices | Sequence[int]) -> ImageSet:
        key = which if isinstance(which, slice) else np.asarray(which, dtype=np.int64)
        labels = None if self.labels is None else self.labels[key]
        return replace(self, rows=self.rows[key], labels=labels)

    def sample(self, count: int, seed: int) -> ImageSet:
        """At most `count` images, drawn at random and kept in order."""
        return self.select(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hashes(self) -> list[str]:
        return [pixel_hash(image) for image in self]

    def distinct(self) -> dict[str, int]:
        """Each distinct image's hash, with the index of its first appearance."""
        first: dict[str, int] = {}
        for index, digest in enumerate(self.hashes()):
            first.setdefault(digest, index)
        return first

    def require_labels(self) -> NDArray[Any]:
        if self.labels is None:
            raise DataError(
                f"{self.name} has no labels. Put every image in a sub-folder named for its class, "
                "or use a format that holds labels."
            )
        return self.labels

    def class_names(self) -> list[str]:
        """Each image's label as text, and by its name where it has one."""
        names = dict(enumerate(self.label_names))
        return [_as_text(names.get(label, label)) for label in self.require_labels().tolist()]


def _as_text(label: object) -> str:
    """That JSON can hold, which a folder's name in another encoding is not."""
    raw = label if isinstance(label, bytes) else str(label).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
