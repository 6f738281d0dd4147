"""Marking embeddings inside an owner's own server, with the marks that the service would add."""

import os
import sys
from collections.abc import Iterator, Sequence, Set, Sized
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, cast, overload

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

if TYPE_CHECKING:
    from torch import Tensor

Images: TypeAlias = ImageSet | Pixels | Sequence[Pixels | Image.Image | bytes]

_LENGTH_TOLERANCE = 0.03  # A vector that was scaled to length one in 16 bits stays within this.
# An encoder whose mean embedding is this long gives none of length one, unless they were scaled.
_LONG_MEAN = 2
_ROWS_AT_ONCE = 4096


def load_marker(path: str | os.PathLike[str]) -> "RegistrationMarker":
    """Read the file that `register` wrote, and return a marker that adds its fingerprint.

        marker = load_marker("registration.json")
        marked = marker.mark(embeddings, slot=7)  # With images=..., if marker.needs_images.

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
        self.needs_images = mark.basis.needs_images
        """Whether `mark` must be given the images. It is False after `--embedding-only`."""

    @overload
    def mark(
        self, embeddings: "Tensor", slot: int, *, images: Images | None = None
    ) -> "Tensor": ...

    @overload
    def mark(self, embeddings: ArrayLike, slot: int, *, images: Images | None = None) -> Floats: ...

    def mark(
        self, embeddings: "Tensor | ArrayLike", slot: int, *, images: Images | None = None
    ) -> "Tensor | Floats":
        """Return N×d embeddings with the mark of one customer's slot, as a new float32 array.

        `embeddings` are the registered encoder's, before they are shortened or quantised. A torch
        tensor is marked on its own device, and gives a tensor there.

        `images` are read only if `needs_images`. They are the N images that the embeddings were
        made from, at any size: an `ImageSet`, or a list of uint8 H×W×C arrays, Pillow images or
        files' bytes. Raises `EncoderGuardError` for other input.
        """
        if isinstance(slot, bool) or not isinstance(slot, Integral) or not 0 <= slot < self.slots:
            raise EncoderGuardError(
                f"The slot {slot!r} could not be traced. "
                f"Give an integer from 0 to {self.slots - 1:,}."
            )
        torch = sys.modules.get("torch")  # A caller with a tensor has imported it.
        if torch and isinstance(embeddings, torch.Tensor):
            return self._mark_tensor(cast("Tensor", embeddings), int(slot), images)
        with reported_as(DataError, "Give the embeddings as N×d floats"):
            array = np.asarray(embeddings)
        if array.shape == (0,):
            array = array.reshape(0, self.dimension)
        self._require_float_rows(array.shape, array.dtype, is_float=array.dtype.kind == "f")
        with np.errstate(over="ignore"):
            rows = np.array(array, np.float32, order="C")
        self._mark_in_place(rows, int(slot), images)
        return rows

    def _mark_tensor(self, tensor: "Tensor", slot: int, images: Images | None) -> "Tensor":
        import torch

        from encoderguard.fingerprint.device_array import DeviceArray

        shape, is_float = tuple(tensor.shape), tensor.is_floating_point()
        self._require_float_rows(shape, tensor.dtype, is_float=is_float)
        rows = tensor.detach().to(torch.float32, copy=True).contiguous()
        self._mark_in_place(cast(Floats, DeviceArray(rows)), slot, images)
        return rows

    def _mark_in_place(self, rows: Floats, slot: int, images: Images | None) -> None:
        """Mark N×d float32 rows a part at a time, so that the features of all are never held."""
        lengths = np.sqrt(np.asarray(np.einsum("nd,nd->n", rows, rows)))
        if len(unusable := np.flatnonzero(~np.isfinite(lengths))):
            raise DataError(
                f"embeddings[{unusable[0]}] holds NaN or an infinite value. Check the encoder."
            )
        if len(rows):
            self._require_registered_scale(lengths)
        for part, small_images in self._parts(len(rows), images):
            features = self._basis.features(rows[part], small_images)
            rows[part] = self._marker.mark(rows[part], features, slot)

    def _parts(self, count: int, images: Images | None) -> Iterator[tuple[slice, Floats | None]]:
        """Yield runs of the rows, each with its images' thumbnails if the mark needs them."""
        if not self.needs_images:
            for start in range(0, count, _ROWS_AT_ONCE):
                yield slice(start, start + _ROWS_AT_ONCE), None
            return
        prepared, start = map(self._basis.preprocessing.prepare, _checked_images(images, count)), 0
        for batch in in_batches(prepared):
            yield slice(start, start := start + len(batch)), thumbnails(batch)

    def _require_float_rows(self, shape: tuple[int, ...], dtype: object, *, is_float: bool) -> None:
        if shape[1:] != (self.dimension,):
            raise DataError(
                f"The embeddings have the shape {shape}, and the registered encoder's are "
                f"N×{self.dimension}. Give one whole row for each image."
            )
        if not is_float:
            raise DataError(
                f"The embeddings hold {dtype} values. Mark floats, and quantise afterwards."
            )

    def _require_registered_scale(self, lengths: Floats) -> None:
        """Refuse N embeddings whose lengths are unlike those for which the mark was sized."""
        if self._basis.unit_length:
            if not np.allclose(lengths, 1, atol=_LENGTH_TOLERANCE):
                raise DataError(
                    "The registered encoder's embeddings have length one, and these do not. "
                    "Scale them to length one, and then mark them."
                )
        elif (
            has_unit_length(lengths[:, None])
            and np.linalg.norm(self._basis.embedding_mean) > _LONG_MEAN
        ):
            raise DataError(
                "These embeddings have length one, and the registered encoder's do not. "
                "Mark them first, and then scale them."
            )


def _checked_images(images: Images | None, count: int) -> Iterator[Pixels]:
    """Return `count` images, each read as uint8 H×W×3 only when its turn comes."""
    if images is None:
        raise DataError(
            "This registration's mark depends on each image's pixels. Give them as images=[...], "
            "or register again with --embedding-only."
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
