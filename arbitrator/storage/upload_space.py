"""The cap on the disk that each party's uploads take, with those that are still arriving."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TypeVar

from arbitrator.schemas import StoredUpload, Upload, UploadList
from arbitrator.storage.registry import Registry
from arbitrator.storage.uploads import Uploads
from encoderguard.errors import ApiError

AnyUpload = TypeVar("AnyUpload", bound=Upload)


@dataclass
class PartySpace:
    """The room that one party's uploads take.

    The arbitrator has one server, so its memory is enough to know the uploads that are arriving.
    """

    party: str
    registry: Registry
    uploads: Uploads
    limit_bytes: int
    _stored_bytes: int = 0
    _reserved_bytes: dict[Path, int] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def list_uploads(self) -> UploadList:
        """Return the uploads that the party has not deleted, with the sizes of their files."""
        with self.registry.records(self.party) as records:
            kept = [each for each in records.uploads() if not each.deleted_at]
        data = [
            StoredUpload(id=each.id, created_at=each.created_at, bytes=self.uploads.size(each.id))
            for each in kept
        ]
        used = sum(each.bytes for each in data)
        return UploadList(data=data, used_bytes=used, limit_bytes=self.limit_bytes)

    @contextmanager
    def receiving(self, declared_bytes: int) -> Iterator["IncomingUpload"]:
        """Reserve room for a body, and yield its file. Nothing is left unless it is stored."""
        with self.uploads.incoming() as path:
            try:
                self.reserve(path, declared_bytes)
                with path.open("wb") as file:
                    yield IncomingUpload(self, path, file)
            finally:
                with self._lock:
                    self._reserved_bytes.pop(path, None)

    def reserve(self, path: Path, size: int) -> None:
        """Hold at least `size` bytes for the body that arrives at `path`, or raise a 403."""
        with self._lock:
            is_new = path not in self._reserved_bytes
            size = max(size, self._reserved_bytes.pop(path, 0))
            needed = size + sum(self._reserved_bytes.values())
            # The files are measured again before a refusal, since some may have been deleted.
            if is_new or self._stored_bytes + needed > self.limit_bytes:
                self._stored_bytes = self.list_uploads().used_bytes
            if self._stored_bytes + needed > self.limit_bytes:
                message = (
                    f"This arbitrator allows a party {self.limit_bytes:,} bytes of uploads. Yours "
                    f"has {self._stored_bytes:,} stored, and at least {needed:,} more arriving. "
                    "Free some with `encoderguard uploads`, or ask the operator to raise "
                    "--max-party-bytes."
                )
                raise ApiError(403, "too_many_bytes", message)
            self._reserved_bytes[path] = size

    def register(self, path: Path, upload: Upload) -> None:
        """Add an accepted upload to the registry, in place of the reservation for `path`."""
        size = self.uploads.size(upload.id)
        self.reserve(path, size)  # A dataset's hashes make it larger than its body.
        with self._lock:
            self.registry.add(self.party, upload)
            self._stored_bytes += size
            del self._reserved_bytes[path]


@dataclass(frozen=True)
class IncomingUpload:
    """A request's body on its way to disk."""

    space: PartySpace
    path: Path
    file: BinaryIO

    def write(self, chunk: bytes) -> None:
        """Append to the body, unless that takes the party over its cap."""
        self.space.reserve(self.path, self.file.tell() + len(chunk))
        self.file.write(chunk)

    def store(self, accept: Callable[[Path], AnyUpload]) -> AnyUpload:
        """Check and keep the whole body with an `accept_` method of `Uploads`. Return its entry."""
        self.file.flush()
        os.fsync(self.file.fileno())
        upload = accept(self.path)
        try:
            self.space.register(self.path, upload)
        except Exception:
            self.space.uploads.delete(upload.id)
            raise
        return upload
