"""The datasets that a user gave, those that stand in for others, and slices of them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from encoderguard.errors import EncoderGuardError, MissingError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loading import load_images
from encoderguard.records import canonical_hash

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


@dataclass(frozen=True)
class Volume:
    """One part of a dataset."""

    images: int
    sha256: str
    is_labelled: bool
    unsliced: str
    offset: int

    @classmethod
    def of(cls, data: str) -> "Volume":
        images = load_images(data)
        labels = None if images.labels is None else images.class_names()
        unsliced = data if os.path.lexists(data) else re.sub(r"\[[-\d\s]*:[-\d\s]*\]$", "", data)
        digest = canonical_hash([images.hashes(), labels])
        return cls(len(images), digest, labels is not None, unsliced, int(images.rows[0]))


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


class Shelf:
    """Reads a dataset when it is first asked for. `fetch` returns the place of a missing one."""

    def __init__(self, places: Mapping[str, str], fetch: Callable[[str], str] | None) -> None:
        self._places, self._fetch = dict(places), fetch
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
            self._places[name] = self._fetch(name)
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
        data = f"{volume.unsliced}[{volume.offset + first}:{volume.offset + last}]"
        substitution = f"{title} for {TITLES[name]}" if instead else None
        return Images(volume.sha256, first, last, title, data, substitution)

    def _volume(self, name: str, part: Part) -> Volume | None:
        if (name, part) not in self._volumes:
            self._volumes[name, part] = self._find(name, part)
        return self._volumes[name, part]

    def _find(self, name: str, part: Part) -> Volume | None:
        if part == "train":
            return Volume.of(self._places[name])
        if part == "test" and name + _TEST in self._places:
            return Volume.of(self._places[name + _TEST])
        train = self._volume(name, "train")
        try:
            found = Volume.of(f"{self._places[name].removesuffix('#train')}#{part}")
        except MissingError:
            return train if part == "unlabeled" else None
        # A download that has only its test part is used for training.
        return None if part == "test" and train and found.sha256 == train.sha256 else found
