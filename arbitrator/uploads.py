"""Uploaded datasets and encoders: checking them, keeping them, and opening them again."""

import hashlib
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arbitrator.registry import new_id
from arbitrator.wire import Dataset, UploadedEncoder
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loading import load_encoder
from encoderguard.errors import DataError, EncoderError, EncoderGuardError, reported_as
from encoderguard.files import write_atomically
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers import containers, image_files, numpy_files

MAX_UPLOAD_BYTES = 2 << 30
MAX_UNPACKED_BYTES = 4 << 30
MAX_IMAGES = 100_000


class Uploads:
    """A folder with each upload as it came, named by its id."""

    def __init__(self, folder: Path, device: str) -> None:
        self._folder = folder
        self._device = device
        folder.mkdir(parents=True, exist_ok=True)
        for cut_short in folder.glob("*.incoming"):
            cut_short.unlink()

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """A place for a request's body, which is gone afterwards unless it was accepted."""
        path = self._folder / f"{secrets.token_hex(8)}.incoming"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def accept_dataset(self, path: Path) -> Dataset:
        name = "the uploaded dataset"
        _check_archive(path, DataError, name, "a zip of images, or an .npz")
        images = _read_images(path, name)
        if len(images) > MAX_IMAGES:
            raise DataError(f"The limit is {MAX_IMAGES:,} images, and {name} has {len(images):,}.")
        hashes = images.hashes()
        listing = "\n".join(hashes).encode()
        dataset = Dataset(
            id=new_id(Dataset),
            images=len(hashes),
            distinct_images=len(set(hashes)),
            sha256=hashlib.sha256(listing).hexdigest(),
        )
        write_atomically(self._folder / f"{dataset.id}.hashes", listing)
        path.replace(self._folder / dataset.id)
        return dataset

    def accept_encoder(self, path: Path) -> UploadedEncoder:
        name = "the uploaded encoder"
        _check_archive(path, EncoderError, name, "a zip of a bundle")
        encoder = load_encoder(path, device=self._device, name=name)
        upload = UploadedEncoder(
            id=new_id(UploadedEncoder),
            identity=encoder.identity,
            architecture=encoder.spec.architecture,
            dimension=encoder.spec.dimension,
        )
        path.replace(self._folder / upload.id)
        return upload

    def images(self, dataset_id: str) -> ImageSet:
        return _read_images(self._folder / dataset_id, dataset_id)

    def hashes(self, dataset_id: str) -> list[str]:
        return (self._folder / f"{dataset_id}.hashes").read_text().split()

    def encoder(self, encoder_id: str, name: str) -> Encoder:
        return load_encoder(self._folder / encoder_id, device=self._device, name=name)


def _check_archive(path: Path, error: type[EncoderGuardError], name: str, wanted: str) -> None:
    with reported_as(error, f"The body must be {wanted}"), zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise error(f"Unpacked, {name} is over the limit of {MAX_UNPACKED_BYTES:,} bytes.")


def _read_images(path: Path, name: str) -> ImageSet:
    with reported_as(DataError, f"Cannot read {name}"):
        if numpy_files.is_npz(path):
            return numpy_files.read_npz(path, name)
        return image_files.read_image_files(containers.list_zip(path), name)
