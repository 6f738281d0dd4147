"""Listing folders, zips and tars in one form: a function that opens each file, by relative path.

A listing is sorted by path. It leaves out hidden files, and those that macOS and Windows add.
"""

import os
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, TypeAlias

from encoderguard.images.scratch import Spool

Opener: TypeAlias = Callable[[], IO[bytes]]
"""A function that opens one file for reading."""

Files: TypeAlias = dict[PurePosixPath, Opener]
"""The files of a folder or archive, by their paths relative to its root."""

_SYSTEM_FILES = {"__MACOSX", "Thumbs.db", "desktop.ini"}


def _is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in _SYSTEM_FILES


def _visible(files: Files) -> Files:
    return {path: files[path] for path in sorted(files) if not any(map(_is_hidden, path.parts))}


def file_opener(path: Path) -> Opener:
    """Return a function that opens a file on disk for reading."""
    return lambda: path.open("rb")


def list_folder(root: Path) -> Files:
    """List the files under a folder, following links to other folders."""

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
            if not _is_hidden(sub) and (folder / sub).resolve() not in above
        ]
        for path in (folder / file for file in names):
            files[PurePosixPath(path.relative_to(root).as_posix())] = file_opener(path)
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


def list_tar(path: Path) -> Files:
    """List the files in a tar. They are copied to a spool, since a compressed tar cannot seek."""
    spool = Spool()
    files: Files = {}
    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.islnk() and PurePosixPath(entry.linkname) in files:
                files[PurePosixPath(entry.name)] = files[PurePosixPath(entry.linkname)]
            elif entry.isfile() and (stream := archive.extractfile(entry)):
                files[PurePosixPath(entry.name)] = partial(spool.open, spool.add(stream))
    return _visible(files)


def read_whole(opener: Opener) -> bytes:
    """Open a file and return all of its bytes."""
    with opener() as stream:
        return stream.read()


def read_start(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of a file on disk, from which to tell its format."""
    with path.open("rb") as file:
        return file.read(size)
