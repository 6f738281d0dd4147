"""Uploaded datasets, encoders, bases and adapters: checking, keeping and opening them."""

import hashlib
import secrets
import threading
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

from arbitrator.limits import MAX_IMAGES, Limits
from arbitrator.schemas import Dataset, UploadedAdapter, UploadedBasis, UploadedEncoder
from arbitrator.storage.registry import new_id
from arbitrator.suspects.uploaded.isolation import IsolatedEncoder, Isolation
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.code_files import refuse_code
from encoderguard.errors import ApiError, DataError, EncoderError, EncoderGuardError, reported_as
from encoderguard.fingerprint.basis import Basis
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers import containers, image_files, numpy_files
from encoderguard.storage.files import write_atomically
from encoderguard.storage.records import Record

AnyRecord = TypeVar("AnyRecord", bound=Record)

_SECONDS_TO_ADMIT = 240


class Uploads:
    """A folder with each upload as it came, named by its id."""

    def __init__(self, folder: Path, limits: Limits, isolation: Isolation) -> None:
        self._folder, self._limits, self._isolation = folder, limits, isolation
        # Each admission may take as much memory as the cap allows.
        self._admitting = threading.Semaphore(2)
        folder.mkdir(parents=True, exist_ok=True)

    def clear_incoming(self) -> None:
        for cut_short in self._folder.glob("*.incoming"):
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
        self._check_archive(path, DataError, name, "a zip of images, or an .npz")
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
        refuse_code(path, name, known_as="FILE")
        self._check_archive(path, EncoderError, name, "a zip of a bundle")
        with (
            self._admitting,
            self._isolation.running(path, name, seconds=_SECONDS_TO_ADMIT) as encoder,
        ):
            upload = UploadedEncoder(
                id=new_id(UploadedEncoder),
                identity=encoder.identity,
                architecture=encoder.architecture,
                dimension=encoder.dimension,
            )
        path.replace(self._folder / upload.id)
        return upload

    def accept_basis(self, path: Path) -> UploadedBasis:
        basis = _parse(Basis, path, "invalid_basis")
        upload = UploadedBasis(
            id=new_id(UploadedBasis), sha256=basis.sha256, dimension=basis.dimension
        )
        path.replace(self._folder / upload.id)
        return upload

    def basis(self, basis_id: str) -> Basis:
        return Basis.read(self._folder / basis_id)

    def accept_adapter(self, path: Path) -> UploadedAdapter:
        adapter = _parse(Adapter, path, "invalid_adapter")
        upload = UploadedAdapter(
            id=new_id(UploadedAdapter),
            identity=adapter.identity,
            encoder_identity=adapter.encoder_identity,
            dimension=adapter.dimension,
        )
        path.replace(self._folder / upload.id)
        return upload

    def adapter(self, adapter_id: str) -> Adapter:
        return Adapter.read(self._folder / adapter_id)

    def images(self, dataset_id: str) -> ImageSet:
        if not self.exists(dataset_id):
            raise ApiError(410, "dataset_deleted", f"The images of {dataset_id} have been deleted.")
        return _read_images(self._folder / dataset_id, dataset_id)

    def exists(self, dataset_id: str) -> bool:
        return (self._folder / dataset_id).exists()

    def delete(self, dataset_id: str) -> None:
        for name in (dataset_id, f"{dataset_id}.hashes"):
            (self._folder / name).unlink(missing_ok=True)

    def hashes(self, dataset_id: str) -> list[str]:
        return (self._folder / f"{dataset_id}.hashes").read_text().split()

    def encoder(self, encoder_id: str, name: str) -> AbstractContextManager[IsolatedEncoder]:
        return self._isolation.running(self._folder / encoder_id, name)

    def _check_archive(
        self, path: Path, error: type[EncoderGuardError], name: str, wanted: str
    ) -> None:
        limit = self._limits.max_unpacked_bytes
        with reported_as(error, f"The body must be {wanted}"), zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > limit:
                raise error(f"Unpacked, {name} is over the limit of {limit:,} bytes.")


def _parse(kind: type[AnyRecord], path: Path, code: str) -> AnyRecord:
    try:
        return kind.parse(path.read_bytes(), "The body")
    except EncoderGuardError as error:
        raise ApiError(400, code, str(error)) from None


def _read_images(path: Path, name: str) -> ImageSet:
    with reported_as(DataError, f"Cannot read {name}"):
        if numpy_files.is_npz(path):
            return numpy_files.read_npz(path, name)
        return image_files.read_image_files(containers.list_zip(path), name)
