"""Checking, storing and opening uploads: datasets, encoders, answers, outputs and the rest."""

import hashlib
import secrets
import threading
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from arbitrator.limits import MAX_IMAGES, Limits
from arbitrator.schemas import (
    Dataset,
    UploadedAdapter,
    UploadedAnswers,
    UploadedBasis,
    UploadedEncoder,
    UploadedOutputs,
)
from arbitrator.storage.probe_answers import answers_identity, read_answers
from arbitrator.storage.registry import new_id
from arbitrator.storage.suspect_outputs import outputs_identity, read_outputs
from arbitrator.suspects.uploaded.isolation import EncoderLauncher, IsolatedEncoder
from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.code_files import refuse_code
from encoderguard.errors import ApiError, DataError, EncoderError, EncoderGuardError, reported_as
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers import containers, image_files, numpy_files
from encoderguard.storage.files import write_atomically
from encoderguard.storage.records import Record

AnyRecord = TypeVar("AnyRecord", bound=Record)

_MAX_CHECK_SECONDS = 240


class Uploads:
    """A folder that holds each upload as it came, named by its id.

    Each `accept_` method checks a file from `incoming`, moves it into place, and returns the entry
    that the caller adds to the registry.
    """

    def __init__(self, folder: Path, limits: Limits, launcher: EncoderLauncher) -> None:
        self._folder, self._limits, self._launcher = folder, limits, launcher
        # Only two encoders are checked at once, since each may take as much memory as its limit.
        self._concurrent_checks = threading.Semaphore(2)
        folder.mkdir(parents=True, exist_ok=True)

    def clear_incoming(self) -> None:
        """Delete the partial uploads that a crash left behind."""
        for path in self._folder.glob("*.incoming"):
            path.unlink()

    @contextmanager
    def incoming(self) -> Iterator[Path]:
        """Yield a path for a request's body, which is deleted afterwards unless it was accepted."""
        path = self._folder / f"{secrets.token_hex(8)}.incoming"
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def accept_dataset(self, path: Path) -> Dataset:
        """Check and store a zip of images or an `.npz`, along with its images' hashes."""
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
        """Check a zipped bundle by running it in a child process, and store it."""
        name = "the uploaded encoder"
        refuse_code(path, name, known_as="FILE")
        self._check_archive(path, EncoderError, name, "a zip of a bundle")
        with (
            self._concurrent_checks,
            self._launcher.launch(path, name, seconds=_MAX_CHECK_SECONDS) as encoder,
        ):
            upload = UploadedEncoder(
                id=new_id(UploadedEncoder),
                identity=encoder.identity,
                architecture=encoder.architecture,
                dimension=encoder.dimension,
            )
        path.replace(self._folder / upload.id)
        return upload

    def accept_answers(self, path: Path, side: int) -> UploadedAnswers:
        """Check and store a `.npy` of a model's answers to probes that were squares of `side`."""
        answers = read_answers(path)
        upload = UploadedAnswers(
            id=new_id(UploadedAnswers),
            identity=answers_identity(answers, side),
            images=len(answers),
            dimension=answers.shape[1],
            side=side,
        )
        path.replace(self._folder / upload.id)
        return upload

    def answers(self, answers_id: str) -> Floats:
        """Read stored answers, as N×d."""
        return read_answers(self._folder / answers_id)

    def accept_outputs(self, path: Path, kind: OutputKind) -> UploadedOutputs:
        """Check and store a `.npy` of a suspect's outputs."""
        outputs = read_outputs(path, kind)
        upload = UploadedOutputs(
            id=new_id(UploadedOutputs),
            output_kind=kind,
            identity=outputs_identity(outputs),
            images=outputs.images,
        )
        path.replace(self._folder / upload.id)
        return upload

    def outputs(self, upload: UploadedOutputs) -> SuspectOutputs:
        """Read a suspect's stored outputs."""
        return read_outputs(self._folder / upload.id, upload.output_kind)

    def accept_basis(self, path: Path) -> UploadedBasis:
        """Check and store a fingerprint's basis."""
        basis = _parse(Basis, path, "invalid_basis")
        upload = UploadedBasis(
            id=new_id(UploadedBasis),
            sha256=basis.sha256,
            dimension=basis.dimension,
            basis_version=basis.format_version if basis.format_version > 1 else None,
        )
        path.replace(self._folder / upload.id)
        return upload

    def basis(self, basis_id: str) -> Basis:
        """Read a stored basis."""
        return Basis.read(self._folder / basis_id)

    def accept_adapter(self, path: Path) -> UploadedAdapter:
        """Check and store an EMMA adapter."""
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
        """Read a stored adapter."""
        return Adapter.read(self._folder / adapter_id)

    def images(self, dataset_id: str) -> ImageSet:
        """Open a stored dataset, or raise a 410 if it was deleted."""
        if not self.exists(dataset_id):
            raise ApiError(410, "dataset_deleted", f"The images of {dataset_id} have been deleted.")
        return _read_images(self._folder / dataset_id, dataset_id)

    def exists(self, dataset_id: str) -> bool:
        """Return whether a dataset's images are still stored."""
        return (self._folder / dataset_id).exists()

    def size(self, upload_id: str) -> int:
        """Return how many bytes an upload's files have on disk."""
        size = 0
        for path in self._files(upload_id):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    def delete(self, upload_id: str) -> None:
        """Delete an upload's file, and a dataset's hashes too."""
        for path in self._files(upload_id):
            path.unlink(missing_ok=True)

    def _files(self, upload_id: str) -> tuple[Path, Path]:
        return self._folder / upload_id, self._folder / f"{upload_id}.hashes"

    def hashes(self, dataset_id: str) -> list[str]:
        """Return the pixel hashes of a dataset's images, in order."""
        return (self._folder / f"{dataset_id}.hashes").read_text().split()

    def encoder(self, encoder_id: str, name: str) -> AbstractContextManager[IsolatedEncoder]:
        """Run a stored encoder in a child process for a `with` block. Errors call it `name`."""
        return self._launcher.launch(self._folder / encoder_id, name)

    def _check_archive(
        self, path: Path, error: type[EncoderGuardError], name: str, wanted: str
    ) -> None:
        """Refuse a file that is no zip, or that would be over the limit when unpacked."""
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
