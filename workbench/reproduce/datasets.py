"""The datasets, given or downloaded, the stand-ins for missing ones, and slices of their images."""

import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100, STL10, SVHN, FashionMNIST

from encoderguard.errors import (
    DataError,
    EncoderGuardError,
    MissingError,
    reported_as,
    summarise_error,
)
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images, reopen_images, without_slice
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import canonical_hash
from workbench.reproduce.description import Described

logger = logging.getLogger(__name__)

TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "stl10": "STL-10",
    "fashion": "Fashion-MNIST",
}
_DOWNLOADS = {
    "cifar10": [CIFAR10],
    "cifar100": [CIFAR100],
    "svhn": [partial(SVHN, split="train"), partial(SVHN, split="test")],
    "stl10": [STL10],
    "fashion": [FashionMNIST],
}
"""For each dataset, the calls to torchvision that together fetch all of its parts."""
_STAND_INS = {"svhn": "fashion", "stl10": "cifar100"}
_TEST_SUFFIX = "-test"

PartName = Literal["train", "test", "unlabeled"]


@dataclass(frozen=True)
class ImageSlice(Described):
    """A run of consecutive images in a dataset.

    Its description rests on the content alone, so the data may move between runs.
    """

    description_format = "Images(sha256={sha256}, start={start}, stop={stop})"

    sha256: str
    """The hash of the whole dataset part that the slice is cut from."""
    start: int
    stop: int
    title: str
    """The dataset's name, as tables print it."""
    data: str = ""
    """Where the images lie, in the form that `load_images` takes."""
    substitution: str | None = None
    """Which dataset stands in for which, if the one that was asked for is missing."""
    missing_reason: str | None = None
    """Why the images cannot be had, if they cannot. The slice is then empty."""

    def __len__(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        return f"{len(self):,} {self.title} images"

    def load(self) -> ImageSet:
        """Read the slice's images."""
        return reopen_images(self.data)


def _is_sorted_by_class(images: ImageSet) -> bool:
    if (labels := images.labels) is None:
        return False
    return bool(0 < np.sum(labels[1:] != labels[:-1]) < len(set(labels)))


def _save_as_npz(images: ImageSet, path: Path) -> None:
    with reported_as(DataError, f"Cannot make one array of {images.name}"):
        pixels = np.stack(list(images))
    labels = {} if images.labels is None else {"labels": images.labels.astype(str)}
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, images=pixels, **labels)


@dataclass(frozen=True)
class DatasetPart:
    """The training, test or unlabelled images of one dataset."""

    sha256: str
    """The hash of the part's images and labels."""
    is_labelled: bool
    source: str
    """Where the images lie, without any slice that the user gave."""
    rows: range
    """The positions in `source` of the part's images."""

    @classmethod
    def read(cls, data: str, folder: Path, *, skip_unreadable: bool = False) -> Self:
        """Read and hash the images at `data`.

        Images that are sorted by class are mixed into a file in `folder`, so that every slice has
        every class. With `skip_unreadable`, the readable images always go to such a file.
        """
        images = load_images(data, skip_unreadable=skip_unreadable)
        labels, hashes = None if images.labels is None else images.class_names(), images.hashes()
        digest = canonical_hash([hashes, labels])
        if (is_sorted := _is_sorted_by_class(images)) or skip_unreadable:
            data = str(folder / f"{'mixed' if is_sorted else 'readable'}-{digest[:16]}.npz")
            if not Path(data).exists():
                order = np.argsort(hashes, kind="stable") if is_sorted else slice(None)
                _save_as_npz(images.select(order), Path(data))
            images = reopen_images(data)
        first, last = int(images.rows[0]), int(images.rows[-1])
        rows = range(first, last + 1, int(images.rows[1]) - first if last > first else 1)
        return cls(digest, labels is not None, without_slice(data), rows)

    def slice_data(self, start: int, stop: int) -> str:
        """Return the text by which `load_images` finds the part's images `start` to `stop`."""
        rows = self.rows[start:stop]
        step = f":{rows.step}" if rows.step > 1 else ""
        return f"{self.source}[{rows.start}:{rows.stop}{step}]"


def parse_data_options(given: Sequence[str]) -> dict[str, str]:
    """Turn the values of `--data NAME=DATA` into each dataset's location, by its name."""
    locations: dict[str, str] = {}
    for text in given:
        typed, _, data = text.partition("=")
        name = typed.strip().lower()
        if name.removesuffix(_TEST_SUFFIX) not in TITLES or not data:
            raise EncoderGuardError(
                f"--data takes NAME=DATA or NAME{_TEST_SUFFIX}=DATA, and not {text[:80]!r}. "
                f"The names are {', '.join(TITLES)}."
            )
        if locations.setdefault(name, data) != data:
            raise EncoderGuardError(f"--data names {name} twice. Keep one.")
    for name in locations:
        if (whole := name.removesuffix(_TEST_SUFFIX)) not in locations:
            raise EncoderGuardError(f"--data {name} needs --data {whole}=DATA beside it.")
    return locations


def download(folder: Path, name: str) -> str:
    """Download a dataset from its makers into `folder`, and return its location for `load_images`.

    torchvision checks what is there already, and fetches only the rest.
    """
    location = folder / name
    if not location.exists():
        logger.info(f"Downloading {TITLES[name]} to {location}.")
    try:
        with redirect_stdout(sys.stderr):
            for fetch in _DOWNLOADS[name]:
                fetch(str(location), download=True)
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"Cannot download {TITLES[name]}: {summarise_error(error)}. "
            f"Give --data {name}=DATA, or go without it by --no-download."
        ) from error
    return str(location)


class DatasetLoader:
    """Hands out slices of the datasets, and reads each dataset when it is first asked for.

    With `may_download`, a dataset that has no location is fetched into `folder`.
    """

    def __init__(
        self,
        locations: Mapping[str, str],
        folder: Path,
        *,
        may_download: bool = False,
        skip_unreadable: bool = False,
    ) -> None:
        self._locations, self._folder, self._may_download = dict(locations), folder, may_download
        self._read = partial(DatasetPart.read, folder=folder, skip_unreadable=skip_unreadable)
        self._part = cache(self._read_part)

    def take(
        self,
        name: str,
        start: int,
        stop: int | None,
        part: PartName = "train",
        *,
        labelled: bool = False,
        at_most: bool = False,
    ) -> ImageSlice:
        """Return a slice of a dataset or of its stand-in, or an empty one that says what is wrong.

        A negative `start` counts from the end. `at_most` accepts a dataset that ends before `stop`.
        """
        if name not in self._locations and self._may_download:
            self._locations[name] = download(self._folder, name)
        used = name if name in self._locations else _STAND_INS.get(name, name)
        title, wanted = TITLES[used], abs(start if stop is None else stop)

        def missing(reason: str) -> ImageSlice:
            return ImageSlice("", 0, 0, title, missing_reason=reason)

        if used not in self._locations:
            return missing(f"{TITLES[name]} is not at hand (--data {name}=DATA)")
        subject = title if used == name else f"{title}, which stands in for {TITLES[name]},"
        if not (found := self._part(used, part)):
            return missing(f"{subject} has no test images (--data {used}{_TEST_SUFFIX}=DATA)")
        if labelled and not found.is_labelled:
            return missing(f"{subject} has no labels")
        first, last, _ = slice(start, stop).indices(size := len(found.rows))
        if first >= last or (size < wanted and not at_most):
            return missing(f"{subject} has {size:,} images, which is too few")
        note = None if used == name else f"{title} for {TITLES[name]}"
        return ImageSlice(found.sha256, first, last, title, found.slice_data(first, last), note)

    def _read_part(self, name: str, part: PartName) -> DatasetPart | None:
        """Read a part. The training images serve as the unlabelled ones where there are none."""
        location = self._locations[name]
        if part == "train":
            return self._read(location)
        if part == "test" and name + _TEST_SUFFIX in self._locations:
            return self._read(self._locations[name + _TEST_SUFFIX])
        train = self._part(name, "train")
        try:
            found = self._read(f"{location.removesuffix('#train')}#{part}")
        except MissingError:
            return train if part == "unlabeled" else None
        # A download that has only its test part is used for training, so it has no test images.
        return None if part == "test" and train and found.sha256 == train.sha256 else found
