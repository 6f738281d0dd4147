"""Listing folders, zips and tars in one form: a function that opens each file, by relative path.

A listing is sorted by path. It leaves out hidden files, and those that macOS and Windows add.
"""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias

from encoderguard.images.scratch import IN_MEMORY_BYTES, Spool

Opener: TypeAlias = Callable[[], IO[bytes]]
"""A function that opens one file for reading."""

Files: TypeAlias = dict[PurePosixPath, Opener]
"""The files of a folder or archive, by their paths relative to its root."""

_SYSTEM_FILES = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def is_hidden(name: str) -> bool:
    """Return whether a file or folder of this name is one that listings leave out."""
    return (name.startswith(".") and name != "..") or name in _SYSTEM_FILES


def _visible(files: Files) -> Files:
    return {path: files[path] for path in sorted(files) if not any(map(is_hidden, path.parts))}


@dataclass(frozen=True)
class FileOnDisk:
    """The `Opener` of a file that is in no archive, which a reader may also open by its path."""

    path: Path

    def __call__(self) -> IO[bytes]:
        """Open the file for reading."""
        return self.path.open("rb")


def list_folder(root: Path, enters: Callable[[Path], bool] = lambda _: True) -> Files:
    """List the files under a folder and the sub-folders that `enters` accepts, following links."""

    def fail(error: OSError) -> None:
        raise error

    files: Files = {}
    for name, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        folder = Path(name)
        # Following a link back to a folder above this one would never end.
        above = {step.resolve() for step in (folder, *folder.parents) if step.is_relative_to(root)}
        subfolders[:] = [
            sub
            for sub in subfolders
            if not is_hidden(sub) and (folder / sub).resolve() not in above and enters(folder / sub)
        ]
        for path in (folder / file for file in names):
            files[PurePosixPath(path.relative_to(root).as_posix())] = FileOnDisk(path)
    return _visible(files)


def list_zip(path: Path) -> Files:
    """List the files in a zip, which stays open for as long as the listing is in use."""
    archive = zipfile.ZipFile(path)
    # Some Windows tools write backslashes.
    entries = {entry.filename.replace("\\", "/"): entry for entry in archive.infolist()}
    return _visible(
        {
            PurePosixPath(name): partial(archive.open, entry)
            for name, entry in entries.items()
            if not name.endswith("/")
        }
    )


def list_tar(
    tar: Opener, name: str, spool: Spool, warn: Callable[[str], None], *, in_place: bool = False
) -> Files:
    """List the files in a tar, and warn if some of its entries are lost.

    The files are copied to the spool, since a compressed tar cannot seek. With `in_place`, those
    of an uncompressed tar on disk are read where they lie.
    """
    files: Files = {}
    lost = []
    with tar() as stream, tarfile.open(fileobj=stream) as archive:
        is_plain = archive.fileobj is stream
        in_place = in_place and is_plain and isinstance(tar, FileOnDisk)
        for entry in archive:
            path = PurePosixPath(entry.name)
            if entry.isdir():
                continue
            if path in files:
                lost.append(path)
            if entry.islnk() and PurePosixPath(entry.linkname) in files:
                files[path] = files[PurePosixPath(entry.linkname)]
            elif not entry.isfile():
                lost.append(path)
            elif in_place and entry.size <= IN_MEMORY_BYTES and not entry.issparse():
                files[path] = partial(_open_span, tar, entry.offset_data, entry.size)
            elif content := archive.extractfile(entry):
                files[path] = partial(spool.open, spool.add(content))
        # tarfile stops without an error at a missing or damaged header. A whole tar ends in zeros.
        if is_plain and stream.seek(archive.offset) and stream.read(16) != bytes(16):
            warn(f"{name} is cut short or damaged, so images may be missing from it.")
    if lost:
        warn(
            f"Skipped {len(lost):,} link(s) or file(s) with a repeated name in {name}, "
            f"such as {lost[0]}."
        )
    return _visible(files)


def _open_span(file: Opener, offset: int, size: int) -> IO[bytes]:
    with file() as stream:
        stream.seek(offset)
        return io.BytesIO(stream.read(size))


def read_whole(opener: Opener) -> bytes:
    """Open a file and return all of its bytes."""
    with opener() as stream:
        return stream.read()


def read_start(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of a file on disk, from which to tell its format."""
    with path.open("rb") as file:
        return file.read(size)
