"""The datasets that a user gave, those that stand in for others, and slices of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from encoderguard.errors import DataError, EncoderGuardError, MissingError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images, without_slice
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import canonical_hash

TITLES = {
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "svhn": "SVHN",
    "stl10": "STL-10",
    "fashion": "Fashion-MNIST",
}
_STAND_INS = {"svhn": "fashion", "stl10": "cifar100"}
_TEST = "-test"

Part = Literal["train", "test", "unlabeled"]


@dataclass(frozen=True)
class Images:
    """A slice of a dataset. Its content alone names a step, so data may move between runs."""

    sha256: str
    start: int
    stop: int
    title: str = field(repr=False)
    data: str = field(default="", repr=False)
    """As a command takes it."""
    substitution: str | None = field(default=None, repr=False)
    lack: str | None = field(default=None, repr=False)
    """Why there are no such images."""

    def __len__(self) -> int:
        return self.stop - self.start

    def __str__(self) -> str:
        return f"{len(self):,} {self.title} images"

    def load(self) -> ImageSet:
        return load_images(self.data)


def _is_class_by_class(images: ImageSet) -> bool:
    if (labels := images.labels) is None:
        return False
    return bool(0 < np.sum(labels[1:] != labels[:-1]) < len(set(labels)))


def _save(images: ImageSet, path: Path) -> None:
    with reported_as(DataError, f"Cannot mix the classes of {images.name}"):
        pixels, labels = np.stack(list(images)), images.require_labels().astype(str)
    with atomic_write(path) as file:
        np.savez(file, allow_pickle=False, images=pixels, labels=labels)


@dataclass(frozen=True)
class Volume:
    """One part of a dataset."""

    sha256: str
    is_labelled: bool
    unsliced: str
    rows: range
    """Its images' places in that."""

    @classmethod
    def of(cls, data: str, folder: Path) -> "Volume":
        """A set that is in the order of its classes is mixed, into a file in `folder`."""
        images = load_images(data)
        labels, hashes = None if images.labels is None else images.class_names(), images.hashes()
        digest = canonical_hash([hashes, labels])
        if _is_class_by_class(images):
            data = str(folder / f"mixed-{digest[:16]}.npz")
            if not Path(data).exists():
                _save(images.select(np.argsort(hashes, kind="stable")), Path(data))
            images = load_images(data)
        first, last = int(images.rows[0]), int(images.rows[-1])
        rows = range(first, last + 1, int(images.rows[1]) - first if last > first else 1)
        return cls(digest, labels is not None, without_slice(data), rows)

    @property
    def images(self) -> int:
        return len(self.rows)

    def sliced(self, start: int, stop: int) -> str:
        rows = self.rows[start:stop]
        step = f":{rows.step}" if rows.step > 1 else ""
        return f"{self.unsliced}[{rows.start}:{rows.stop}{step}]"


def read_places(given: Sequence[str]) -> dict[str, str]:
    """From each `NAME=DATA`."""
    places: dict[str, str] = {}
    for text in given:
        typed, _, data = text.partition("=")
        name = typed.strip().lower()
        if name.removesuffix(_TEST) not in TITLES or not data:
            raise EncoderGuardError(
                f"--data takes NAME=DATA or NAME{_TEST}=DATA, and not {text[:80]!r}. "
                f"The names are {', '.join(TITLES)}."
            )
        if places.setdefault(name, data) != data:
            raise EncoderGuardError(f"--data names {name} twice. Keep one.")
    for name in places:
        if (whole := name.removesuffix(_TEST)) not in places:
            raise EncoderGuardError(f"--data {name} needs --data {whole}=DATA beside it.")
    return places


class DatasetLoader:
    """Reads a dataset when it is first asked for. `fetch` puts a missing one into `folder`."""

    def __init__(
        self,
        places: Mapping[str, str],
        folder: Path,
        fetch: Callable[[Path, str], str] | None = None,
    ) -> None:
        self._places, self._folder, self._fetch = dict(places), folder, fetch
        self._volumes: dict[tuple[str, Part], Volume | None] = {}

    def take(
        self,
        name: str,
        start: int,
        stop: int | None,
        part: Part = "train",
        *,
        labelled: bool = False,
        at_most: bool = False,
    ) -> Images:
        """A negative `start` counts from the end. `at_most` accepts a set that ends early."""
        if name not in self._places and self._fetch:
            self._places[name] = self._fetch(self._folder, name)
        used = name if name in self._places else _STAND_INS.get(name, name)
        title, wanted = TITLES[used], abs(start if stop is None else stop)

        def lacking(reason: str) -> Images:
            return Images("", 0, 0, title, lack=reason)

        if used not in self._places:
            return lacking(f"{TITLES[name]} is not at hand (--data {name}=DATA)")
        instead = "" if used == name else f", which stands in for {TITLES[name]},"
        if not (volume := self._volume(used, part)):
            return lacking(f"{title}{instead} has no test images (--data {used}{_TEST}=DATA)")
        if labelled and not volume.is_labelled:
            return lacking(f"{title}{instead} has no labels")
        first, last, _ = slice(start, stop).indices(volume.images)
        if first >= last or (volume.images < wanted and not at_most):
            return lacking(f"{title}{instead} has {volume.images:,} images, which is too few")
        substitution = f"{title} for {TITLES[name]}" if instead else None
        return Images(volume.sha256, first, last, title, volume.sliced(first, last), substitution)

    def _volume(self, name: str, part: Part) -> Volume | None:
        if (name, part) not in self._volumes:
            self._volumes[name, part] = self._find(name, part)
        return self._volumes[name, part]

    def _find(self, name: str, part: Part) -> Volume | None:
        if part == "train":
            return Volume.of(self._places[name], self._folder)
        if part == "test" and name + _TEST in self._places:
            return Volume.of(self._places[name + _TEST], self._folder)
        train = self._volume(name, "train")
        try:
            found = Volume.of(f"{self._places[name].removesuffix('#train')}#{part}", self._folder)
        except MissingError:
            return train if part == "unlabeled" else None
        # A download that has only its test part is used for training.
        return None if part == "test" and train and found.sha256 == train.sha256 else found
