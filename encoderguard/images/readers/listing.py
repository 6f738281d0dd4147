"""The files that DATA names, in one form for a folder, an archive and a glob."""

from __future__ import annotations

import logging
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath

from encoderguard.errors import DataError, reported_as
from encoderguard.images.readers import containers
from encoderguard.images.readers.containers import FileOnDisk, Files, Opener
from encoderguard.images.scratch import Spool

logger = logging.getLogger(__name__)

# Synology, QNAP, Windows and Linux keep thumbnails, deleted files and snapshots in these.
_SYSTEM_FOLDERS = {
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@__thumb",
    "@Recycle",
    "@Recently-Snapshot",
    "$RECYCLE.BIN",
    "$Recycle.Bin",
    "System Volume Information",
    "lost+found",
}
_ZIP_UTF8_FLAG = 0x800


@dataclass
class Omissions:
    """What was left out of one DATA, which is gathered so that each reason gets one warning."""

    name: str
    _names: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)
    _remarks: dict[str, None] = field(default_factory=dict)

    def remark(self, message: str) -> None:
        """Note a warning that is a whole message, such as one about a missing shard."""
        self._remarks[message] = None

    def add(self, noun: str, reason: str, names: Iterable[object]) -> None:
        """Note the things, such as files, that were left out. `reason` follows the word "that"."""
        self._names.setdefault((noun, reason), {}).update(dict.fromkeys(map(str, names)))

    def warn(self) -> None:
        """Log a warning for each reason, with a count and an example."""
        for message in self._remarks:
            logger.warning(message)
        for (noun, reason), names in self._names.items():
            if names:
                logger.warning(
                    f"Skipped {len(names):,} {noun}(s) in {self.name} that {reason}, "
                    f"such as {next(iter(names))}."
                )


@dataclass(frozen=True)
class Listing:
    """The files of a folder, an archive or a glob, without those in system folders."""

    name: str
    """What messages call the folder or archive to which the paths are relative."""
    files: Files
    omissions: Omissions
    root: Path | None = None
    """The folder on disk to which the paths are relative, or None for an archive."""
    is_selection: bool = False
    """Whether the user chose these very files, so that all are wanted, whatever their parts."""
    spool: Callable[[], Spool] = field(default_factory=lambda: cache(Spool))
    """A function that gives the one temporary file of all its shards, which may be thousands."""

    @property
    def title(self) -> str:
        """What messages call all of the files together, which for a glob is the glob."""
        return self.omissions.name if self.is_selection and self.root else self.name

    @property
    def is_shard(self) -> bool:
        """Whether the files are those of one archive among several."""
        return self.is_selection and self.root is None

    def find(self, path: PurePosixPath) -> Opener | None:
        """Return the opener of a file, such as one of labels, that a selection need not hold."""
        if path in self.files:
            return self.files[path]
        if self.is_selection and self.root and (self.root / path).is_file():
            return FileOnDisk(self.root / path)
        return None

    def name_of(self, path: PurePosixPath) -> str:
        """Return what messages call one of the files."""
        return f"{path} in {self.name}" if self.root is None else str(self.root / path)

    def skip(self, reason: str, paths: Iterable[PurePosixPath]) -> None:
        """Note files that are left out, for the warning that `Omissions` gives."""
        is_whole = self.name == self.omissions.name
        self.omissions.add("file", reason, paths if is_whole else map(self.name_of, paths))


def _in_system_folder(path: PurePosixPath, omissions: Omissions) -> bool:
    """Return whether a path is a system folder or lies in one, and note that folder if so."""
    if _SYSTEM_FOLDERS.isdisjoint(path.parts):
        return False
    folder = next(step for step in (*path.parents[::-1], path) if step.name in _SYSTEM_FOLDERS)
    omissions.add("folder", "a system keeps for thumbnails or deleted files", [folder])
    return True


def _relative(path: Path, root: Path) -> PurePosixPath:
    return PurePosixPath(path.relative_to(root).as_posix())


def _folder_files(folder: Path, root: Path, omissions: Omissions) -> Files:
    def enters(sub: Path) -> bool:
        return not _in_system_folder(_relative(sub, root), omissions)

    files, prefix = containers.list_folder(folder, enters), _relative(folder, root)
    return {prefix / path: file for path, file in files.items()} if prefix.parts else files


def list_folder(folder: Path, omissions: Omissions) -> Listing:
    """List the files under a folder."""
    return Listing(str(folder), _folder_files(folder, folder, omissions), omissions, folder)


def without_system_files(paths: Sequence[Path], root: Path, omissions: Omissions) -> list[Path]:
    """Return a glob's matches under `root`, less those that a folder's listing would leave out."""
    return [
        path
        for path in paths
        if not _in_system_folder(relative := _relative(path, root), omissions)
        # A glob matches a name that starts with a dot only if the user wrote the dot.
        and not any(containers.is_hidden(part) and part[0] != "." for part in relative.parts)
    ]


def list_selection(paths: Sequence[Path], root: Path, omissions: Omissions) -> Listing:
    """List files and the contents of folders, in the order given. All of them lie under `root`."""
    files: Files = {}
    for path in paths:
        if path.is_dir():
            files |= _folder_files(path, root, omissions)
        else:
            files[_relative(path, root)] = FileOnDisk(path)
    return Listing(str(root), files, omissions, root, is_selection=True)


def _archive_listing(name: str, files: Files, omissions: Omissions) -> Listing:
    kept = {path: file for path, file in files.items() if not _in_system_folder(path, omissions)}
    return Listing(name, kept, omissions)


def list_tar(path: Path, omissions: Omissions) -> Listing:
    """List the files in a tar."""
    files = containers.list_tar(FileOnDisk(path), str(path), Spool(), omissions.remark)
    return _archive_listing(str(path), files, omissions)


def list_shard(parent: Listing, path: PurePosixPath) -> Listing:
    """List the files in one of a listing's tars or zips, without copying them if possible."""
    name, remark = parent.name_of(path), parent.omissions.remark
    with reported_as(DataError, f"Cannot read {name}"):
        if parent.root and path.suffix == ".zip":
            return replace(list_zip(parent.root / path, parent.omissions), is_selection=True)
        files = containers.list_tar(parent.files[path], name, parent.spool(), remark, in_place=True)
    return replace(_archive_listing(name, files, parent.omissions), is_selection=True)


def list_zip(path: Path, omissions: Omissions) -> Listing:
    """List the files in a zip, and warn of names that may be misread."""
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    counts = Counter(entry.filename for entry in entries)
    repeated = (name for name, count in counts.items() if count > 1)
    omissions.add("file", "a later file of the same name replaces", repeated)
    if unflagged := [entry.filename for entry in entries if _is_unflagged(entry)]:
        omissions.remark(
            f"{path} does not mark its names as UTF-8, so they are read as code page 437, as in "
            f"{unflagged[0]}. If its classes' names are garbled, unpack it and give the folder."
        )
    return _archive_listing(str(path), containers.list_zip(path), omissions)


def _is_unflagged(entry: zipfile.ZipInfo) -> bool:
    # zipfile replaces `filename` if the entry has a second, Unicode name in an extra field.
    is_replaced = entry.filename != entry.orig_filename
    return not (entry.filename.isascii() or entry.flag_bits & _ZIP_UTF8_FLAG or is_replaced)
