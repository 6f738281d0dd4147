"""A set of images that are read one at a time, so that it may be larger than memory."""

from __future__ import annotations

import hashlib
import logging
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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

logger = logging.getLogger(__name__)


class ImageSource(Protocol):
    """The storage behind an `ImageSet`, which gives one image at a time by its row number."""

    def pixels(self, row: int) -> Pixels:
        """Return the image as uint8 H×W×3 RGB."""

    def encoded(self, row: int) -> bytes:
        """Return the bytes of the image's original file, or of a PNG if there is no such file."""

    def describe(self, row: int, /) -> str:
        """Return what messages call the image."""

    def path(self, row: int, /) -> str | None:
        """Return the path of the image's file within its dataset, or None if it has none."""

    def stored_hash(self, row: int) -> str:
        """Return a SHA-256 in hex of the image as it is stored, without decoding it."""


@dataclass(frozen=True)
class _ArraySource:
    array: Pixels
    name: str

    def describe(self, row: int) -> str:
        return f"row {row} of {self.name}"

    def pixels(self, row: int) -> Pixels:
        return array_to_rgb(self.array[row])

    def encoded(self, row: int) -> bytes:
        return encode_png(self.pixels(row))

    def path(self, row: int) -> None:
        return None

    def stored_hash(self, row: int) -> str:
        return pixel_hash(self.pixels(row))


@dataclass(frozen=True)
class FileSource:
    """An `ImageSource` of image files, whether they are on disk, in an archive or in memory."""

    read: Callable[[int], bytes]
    """A function that returns the bytes of the file in a row."""
    describe: Callable[[int], str]
    """A function that returns what error messages call the file in a row."""
    least_jpeg_side: int | None = None
    """The size in pixels down to which a JPEG may be scaled as it is decoded, if at all."""
    path: Callable[[int], str | None] = field(default=lambda row: None)
    """A function that returns the path of the file in a row within its dataset, if it has one."""

    def pixels(self, row: int) -> Pixels:
        """Read the file in this row, and decode it to uint8 H×W×3 RGB."""
        return decode_image(self.encoded(row), self.describe(row), least_side=self.least_jpeg_side)

    def encoded(self, row: int) -> bytes:
        """Return the bytes of the file in this row, or raise `DataError` if it is unreadable."""
        with reported_as(DataError, f"Cannot read {self.describe(row)}"):
            return self.read(row)

    def stored_hash(self, row: int) -> str:
        """Return the SHA-256, in hex, of the file in this row."""
        return hashlib.sha256(self.encoded(row)).hexdigest()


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

    def describe(self, row: int) -> str:
        part, index = self._locate(row)
        return part.describe(index)

    def path(self, row: int) -> str | None:
        part, index = self._locate(row)
        return part.source.path(int(part.rows[index]))

    def stored_hash(self, row: int) -> str:
        part, index = self._locate(row)
        return part.source.stored_hash(int(part.rows[index]))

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
    """Each image's label, as an integer or a class name, or None unless every image has one."""
    label_names: tuple[str, ...] = ()
    """The class names that integer labels stand for, if the dataset's file gives them."""
    partial_labels: NDArray[np.object_] | None = None
    """If only some images have a label: each image's label, or None. See `labelled`."""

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
        return cls(name, _ArraySource(images, name), np.arange(len(images)), labels)

    @classmethod
    def join(cls, parts: Sequence[ImageSet], *, name: str) -> ImageSet:
        """Concatenate sets, in order. Classes of one name are one class, whatever their numbers."""
        parts = [part for part in parts if len(part)] or parts
        if len(parts) == 1:
            return replace(parts[0], name=name)
        joined = cls(name, _JoinedSource(parts), np.arange(sum(map(len, parts))))
        lists = {part.label_names for part in parts if part._has_any_label()}
        if len(lists - {()}) > 1 or (any(lists) and any(map(cls._has_text_labels, parts))):
            classes = [text for part in parts for text in part._class_or_none()]
            listed = [text for part in parts for text in part.label_names]
            names = tuple(dict.fromkeys(text for text in listed + classes if text is not None))
            numbers: dict[str | None, int] = {text: number for number, text in enumerate(names)}
            return replace(joined, label_names=names).with_labels(list(map(numbers.get, classes)))
        # Numbers without names can only be compared with other numbers.
        joined = replace(joined, label_names=lists.pop() if len(lists) == 1 else ())
        known = [part.labels for part in parts if part.labels is not None]
        if known and len(known) == len(parts):
            return replace(joined, labels=np.concatenate(known))
        return joined.with_labels([label for part in parts for label in part._label_or_none()])

    def with_labels(self, labels: Sequence[Any]) -> ImageSet:
        """Return the same images with these labels, of which None means that an image has none."""
        missing = sum(label is None for label in labels)
        return replace(
            self,
            labels=None if missing else np.array(labels),
            partial_labels=np.array(labels, dtype=object) if 0 < missing < len(labels) else None,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Pixels:
        return self.source.pixels(int(self.rows[index]))

    def __iter__(self) -> Iterator[Pixels]:
        return (self[index] for index in range(len(self)))

    def encoded(self, index: int) -> bytes:
        """Return the bytes of an image's original file, or of a PNG if there is no such file."""
        return self.source.encoded(int(self.rows[index]))

    def describe(self, index: int) -> str:
        """Return what messages call an image: its file's name, or its row in a file."""
        return self.source.describe(int(self.rows[index]))

    def select(self, which: slice | Indices | Sequence[int]) -> ImageSet:
        """Return the images at a slice or a sequence of indices as a set, with their labels."""
        key = which if isinstance(which, slice) else np.asarray(which, dtype=np.int64)
        labels = None if self.labels is None else self.labels[key]
        selected = replace(self, rows=self.rows[key], labels=labels)
        if self.partial_labels is None:
            return selected
        return selected.with_labels(self.partial_labels[key].tolist())

    def sample(self, count: int, seed: int) -> ImageSet:
        """Return at most `count` images, drawn at random without replacement and kept in order."""
        return self.select(np.sort(np.random.default_rng(seed).permutation(len(self))[:count]))

    def hashes(self) -> list[str]:
        """Return the SHA-256, in hex, of each image's size and pixels. This reads every image."""
        return [pixel_hash(image) for image in self]

    def stored_hashes(self) -> list[str]:
        """Return a hash of each image as it is stored. Unlike `hashes`, this decodes no file."""
        return list(map(self.source.stored_hash, self.rows.tolist()))

    def paths(self) -> list[str] | None:
        """Return each image's path within its dataset, or None unless every image has one."""
        paths = list(filter(None, map(self.source.path, self.rows.tolist())))
        return paths if len(paths) == len(self) else None

    def distinct(self) -> dict[str, int]:
        """Map the hash of each distinct image to the index at which the image first appears."""
        first: dict[str, int] = {}
        for index, digest in enumerate(self.hashes()):
            first.setdefault(digest, index)
        return first

    def labelled(self) -> ImageSet:
        """Return the set without its unlabelled images, and warn of them.

        A set in which no image has a label is returned whole, for `require_labels` to refuse.
        """
        if self.partial_labels is None:
            return self
        logger.warning(f"{self._describe_unlabelled()}. Only the labelled images are used.")
        return self.select([n for n, label in enumerate(self.partial_labels) if label is not None])

    def require_labels(self) -> NDArray[Any]:
        """Return the labels, or raise `DataError` unless every image has one."""
        if self.partial_labels is not None:
            raise DataError(f"{self._describe_unlabelled()}. Label them, or leave them out.")
        if self.labels is None:
            raise DataError(
                f"{self.name} has no labels. Put every image in a sub-folder named for its class, "
                "or use a format that holds labels."
            )
        return self.labels

    def class_names(self) -> list[str]:
        """Return each image's class as text: its name in `label_names`, or else the label itself.

        Raises `DataError` unless every image has a label.
        """
        self.require_labels()
        return [text for text in self._class_or_none() if text is not None]

    def class_count(self) -> int:
        """Return how many different labels the images have, which is 0 for an unlabelled set."""
        return len(set(self._label_or_none()) - {None})

    def _has_any_label(self) -> bool:
        return self.labels is not None or self.partial_labels is not None

    def _has_text_labels(self) -> bool:
        return any(isinstance(label, str) for label in self._label_or_none())

    def _label_or_none(self) -> list[Any]:
        labels = self.partial_labels if self.labels is None else self.labels
        return [None] * len(self) if labels is None else list(labels.tolist())

    def _class_or_none(self) -> list[str | None]:
        names, labels = dict(enumerate(self.label_names)), self._label_or_none()
        return [None if label is None else _as_text(names.get(label, label)) for label in labels]

    def _describe_unlabelled(self) -> str:
        missing = [index for index, label in enumerate(self._label_or_none()) if label is None]
        return (
            f"{self.name} has no label for {len(missing):,} of its {len(self):,} images, "
            f"such as {self.describe(missing[0])}"
        )


def _as_text(label: object) -> str:
    """Return a label as text that JSON can hold, escaping what is not UTF-8 in a folder's name."""
    raw = label if isinstance(label, bytes) else str(label).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
