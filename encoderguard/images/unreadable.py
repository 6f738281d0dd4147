"""What becomes of a dataset's unreadable images: an error with advice, or a list in a warning."""

import logging
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from encoderguard.arrays import Pixels
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet, ImageSource
from encoderguard.storage.temporary import reporting_full_temporary_folder

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_MAX_LISTED = 50
_THREADS = 4
_IMAGES_PER_TASK = 64


@dataclass(frozen=True)
class _AdvisingSource:
    source: ImageSource

    def pixels(self, row: int) -> Pixels:
        return _with_advice(self.source.pixels, row)

    def encoded(self, row: int) -> bytes:
        return _with_advice(self.source.encoded, row)

    def describe(self, row: int) -> str:
        return self.source.describe(row)

    def path(self, row: int) -> str | None:
        return self.source.path(row)

    def stored_hash(self, row: int) -> str:
        return _with_advice(self.source.stored_hash, row)


def _with_advice(read: Callable[[int], Result], row: int) -> Result:
    try:
        return read(row)
    except DataError as error:
        advice = "To leave such images out, add --skip-unreadable."
        raise DataError(f"{str(error).removesuffix('.')}. {advice}") from error


def advising_to_skip(images: ImageSet) -> ImageSet:
    """Return the same set, whose error about an unreadable image names `--skip-unreadable`."""
    return replace(images, source=_AdvisingSource(images.source)) if len(images) > 1 else images


def without_unreadable(images: ImageSet) -> ImageSet:
    """Decode every image once, and return those that can be read. A warning lists the others."""
    with ThreadPoolExecutor(_THREADS) as pool:
        found = pool.map(partial(_find_faults, images), range(0, len(images), _IMAGES_PER_TASK))
        faults = {index: fault for some in found for index, fault in some.items()}
    if len(faults) == len(images):
        raise DataError(f"No image of {images.name} can be read. {faults[0]}")
    if faults:
        heading = f"Skipped {len(faults):,} unreadable image(s) of {images.name}:"
        logger.warning("\n  ".join([heading, *_shortened(list(faults.values()))]))
    return images.select([index for index in range(len(images)) if index not in faults])


def _find_faults(images: ImageSet, start: int) -> dict[int, str]:
    """Return the error of each unreadable image among those of one task, by the image's index."""
    faults = {}
    for index in range(start, min(start + _IMAGES_PER_TASK, len(images))):
        try:
            images[index]
        except DataError as error:
            faults[index] = str(error)
    return faults


def _shortened(lines: list[str]) -> list[str]:
    """Return a short list whole. A long one is saved to a file, which its last line then names."""
    if len(lines) <= _MAX_LISTED:
        return lines
    with (
        reporting_full_temporary_folder(),
        tempfile.NamedTemporaryFile(prefix="unreadable-", suffix=".txt", delete=False) as file,
    ):
        file.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)
    return [*lines[:_MAX_LISTED], f"The whole list is in {file.name}"]
