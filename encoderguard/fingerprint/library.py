"""Marking embeddings inside an owner's own server, with the marks that the service would add."""

import os
from collections.abc import Iterator, Sequence, Set, Sized
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import ExifTags, Image, ImageOps

from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import has_unit_length
from encoderguard.errors import DataError, EncoderGuardError, reported_as
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.images.colour import to_rgb
from encoderguard.images.decoder import (
    array_to_rgb,
    check_image_array,
    check_image_size,
    decode_image,
)
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import in_batches

Images: TypeAlias = ImageSet | Pixels | Sequence[Pixels | Image.Image | bytes]

_LENGTH_TOLERANCE = 0.03  # A vector that was scaled to length one in 16 bits stays within this.
# An encoder whose mean embedding is this long gives none of length one, unless they were scaled.
_LONG_MEAN = 2


def load_marker(path: str | os.PathLike[str]) -> "RegistrationMarker":
    """Read the file that `register` wrote, and return a marker that adds its fingerprint.

        marker = load_marker("registration.json")
        marked = marker.mark(embeddings, slot=7, images=images)

    Raises `EncoderGuardError` if the file is no registration, has no fingerprint, or was made with
    an adapter.
    """
    mark = Mark.of_registration(Path(path).expanduser())
    if mark.adapter_identity is not None:
        raise EncoderGuardError(
            f"{path} was registered with an adapter, which only `serve` applies. "
            "Run `register` again without --emma."
        )
    return RegistrationMarker(mark)


class RegistrationMarker:
    """Adds one registration's fingerprint to embeddings. Any number of threads may share it."""

    def __init__(self, mark: Mark) -> None:
        self._basis, self._marker = mark.basis, mark.marker()
        self.registration = mark.registration
        """The id of the registration, as its verdicts give it."""
        self.slots = mark.slots
        """How many slots a verdict can trace. They are numbered from 0."""
        self.dimension = mark.basis.dimension
        """The length d of the registered encoder's embeddings."""

    def mark(self, embeddings: ArrayLike, slot: int, *, images: Images | None = None) -> Floats:
        """Return N×d embeddings with the mark of one customer's slot, as a new float32 array.

        `embeddings` are the registered encoder's, before they are shortened or quantised. `images`
        are the N images that they were made from, at any size: an `ImageSet`, or a list of uint8
        H×W×C arrays, Pillow images or files' bytes. Raises `EncoderGuardError` for other input.
        """
        if isinstance(slot, bool) or not isinstance(slot, Integral) or not 0 <= slot < self.slots:
            raise EncoderGuardError(
                f"The slot {slot!r} could not be traced. "
                f"Give an integer from 0 to {self.slots - 1:,}."
            )
        clean = self._checked_embeddings(embeddings)
        prepared = map(self._basis.preprocessing.prepare, _checked_images(images, len(clean)))
        marked, start = np.empty_like(clean), 0
        for batch in in_batches(prepared):
            rows = slice(start, start := start + len(batch))
            features = self._basis.features(clean[rows], thumbnails(batch))
            marked[rows] = self._marker.mark(clean[rows], features, int(slot))
        return marked

    def _checked_embeddings(self, embeddings: ArrayLike) -> Floats:
        """Return the embeddings as N×d float32, and refuse any that the mark was not made for."""
        context = "Give the embeddings as N×d floats, and a tensor as tensor.detach().float().cpu()"
        with reported_as(DataError, context):
            array = np.asarray(embeddings)
        if array.shape == (0,):
            array = array.reshape(0, self.dimension)
        if array.ndim != 2 or array.shape[1] != self.dimension:
            raise DataError(
                f"The embeddings have the shape {array.shape}, and the registered encoder's are "
                f"N×{self.dimension}. Give one whole row for each image."
            )
        if array.dtype.kind != "f":
            raise DataError(
                f"The embeddings hold {array.dtype} values. Mark floats, and quantise afterwards."
            )
        with np.errstate(over="ignore"):
            clean = np.ascontiguousarray(array, np.float32)
        if len(unusable := np.flatnonzero(~np.isfinite(clean).all(axis=1))):
            raise DataError(
                f"embeddings[{unusable[0]}] holds NaN or an infinite value. Check the encoder."
            )
        if len(clean):
            self._require_registered_scale(clean)
        return clean

    def _require_registered_scale(self, clean: Floats) -> None:
        """Refuse N×d embeddings that are not scaled as those were for which the mark was sized."""
        if self._basis.unit_length:
            if not np.allclose(np.linalg.norm(clean, axis=1), 1, atol=_LENGTH_TOLERANCE):
                raise DataError(
                    "The registered encoder's embeddings have length one, and these do not. "
                    "Scale them to length one, and then mark them."
                )
        elif has_unit_length(clean) and np.linalg.norm(self._basis.embedding_mean) > _LONG_MEAN:
            raise DataError(
                "These embeddings have length one, and the registered encoder's do not. "
                "Mark them first, and then scale them."
            )


def _checked_images(images: Images | None, count: int) -> Iterator[Pixels]:
    """Return `count` images, each read as uint8 H×W×3 only when its turn comes."""
    if images is None:
        raise DataError(
            "This registration's mark depends on each image's pixels. Give them as images=[...]."
        )
    if isinstance(images, str | bytes) or not isinstance(images, Sized):
        raise DataError("Give the images as a list or an ImageSet, also if there is only one.")
    if isinstance(images, Set):
        raise DataError("A set has no order. Give the images as a list, in the embeddings' order.")
    if len(images) != count:
        raise DataError(
            f"There are {count:,} embeddings and {len(images):,} images. "
            "Give a list with one image for each embedding."
        )
    return (_to_pixels(image, f"images[{number}]") for number, image in enumerate(images))


def _to_pixels(image: object, name: str) -> Pixels:
    """Return one image as the service would decode it: upright uint8 H×W×3 RGB."""
    if isinstance(image, bytes):
        return decode_image(image, name)
    if isinstance(image, Image.Image):
        check_image_size(image.height, image.width, name)
        with reported_as(DataError, f"Cannot read {name}"):
            image = _upright_rgb(image)
    try:
        pixels = np.asarray(image)
        check_image_array(pixels[None], name)
    except (DataError, TypeError, ValueError, RuntimeError):
        raise DataError(
            f"{name} is not an image. Give a Pillow image, a file's bytes, or a uint8 array of "
            "H×W or H×W×C with values from 0 to 255."
        ) from None
    return array_to_rgb(pixels)


def _upright_rgb(image: Image.Image) -> Image.Image:
    """Return an RGB copy of an image in any mode, turned as its orientation tag says."""
    image.load()  # It turns a TIFF upright and drops its tag, so it comes first.
    copy = Image.fromarray(to_rgb(image))
    with suppress(Exception):  # The tag may be missing or damaged, and the decoder ignores it then.
        copy.getexif()[ExifTags.Base.Orientation] = int(image.getexif()[ExifTags.Base.Orientation])
    return ImageOps.exif_transpose(copy)
