"""The backup file: a zip with a manifest, and a folder for each server whose state it holds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal
from zipfile import ZIP_DEFLATED, ZipFile

from pydantic import AwareDatetime, Field

from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import Record

Server = Literal["service", "arbitrator"]

_MANIFEST_FILE = "backup.json"


class Manifest(Record):
    """What a backup holds, and when it was made."""

    description = "a backup's manifest"

    made_at: AwareDatetime
    """When the backup began. Nothing that was stored before then is missing from it."""
    servers: list[Server] = Field(min_length=1)


@dataclass(frozen=True)
class Backup:
    """An open backup file. Each server's members are in the folder of that server's name."""

    manifest: Manifest
    archive: ZipFile


@contextmanager
def new_backup(path: Path, servers: list[Server]) -> Iterator[Backup]:
    """Open a backup to fill. It appears at `path` whole or not at all, and with mode 600."""
    manifest = Manifest(made_at=datetime.now(UTC), servers=servers)
    with (
        atomic_write(path, mode=0o600) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        archive.writestr(_MANIFEST_FILE, manifest.to_bytes())
        yield Backup(manifest, archive)


@contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    """Open a backup to read. A damaged one is refused here, before anything is restored."""
    if not path.is_file():
        raise EncoderGuardError(f"There is no file {path}, which should be a backup.")
    with ExitStack() as stack:
        with reported_as(EncoderGuardError, f"{path} is not a whole file from `backup`"):
            archive = stack.enter_context(ZipFile(path))
            if damaged := archive.testzip():
                raise ValueError(f"its {damaged} is damaged")
            manifest = Manifest.parse(archive.read(_MANIFEST_FILE), f"The backup {path}")
        yield Backup(manifest, archive)
