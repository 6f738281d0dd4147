"""Safe writing of outputs, so that an interruption or a mistake loses nothing."""

import io
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from encoderguard.errors import EncoderGuardError, WriteError
from encoderguard.storage.interrupts import interrupts_postponed


@contextmanager
def writing_to(name: Path | str, kind: type[WriteError] = WriteError) -> Iterator[None]:
    """Raise any `OSError` in the block as a failure to write `name`."""
    try:
        yield
    except OSError as error:
        raise kind(error.errno, error.strerror or str(error), str(name)) from error


class ReportingFile(io.FileIO):
    """An open file whose failed writes say which file they were for, as the system's do not."""

    def __init__(self, descriptor: int, name: Path | str, kind: type[WriteError]) -> None:
        super().__init__(descriptor, "r+")
        self._reported_name, self._error_type = name, kind

    @classmethod
    def buffered(
        cls, descriptor: int, name: Path | str, kind: type[WriteError] = WriteError
    ) -> io.BufferedRandom:
        """Take over a descriptor that is open to read and write. Its errors will name `name`."""
        # Given a `BufferedWriter`, NumPy would write past it in C, and lose a failure's cause.
        return io.BufferedRandom(cls(descriptor, name, kind))

    def write(self, content: Any) -> int:
        """Write bytes as `FileIO` does, or raise a `WriteError`."""
        with writing_to(self._reported_name, self._error_type):
            return super().write(content)


@contextmanager
def _partial_file(path: Path, mode: int) -> Iterator[tuple[BinaryIO, Path]]:
    """Yield a new hidden file beside `path`, and its name. It is deleted unless it is renamed."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        file = ReportingFile.buffered(descriptor, path)
        with file.raw:  # After a failure, this closes the file without trying its buffer again.
            yield file, partial
    finally:
        with suppress(OSError):
            partial.unlink()


def _flush(file: BinaryIO, path: Path) -> None:
    with writing_to(path):
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_write(path: Path, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file that will appear at `path` whole and flushed to disk, or not at all.

    `mode` gives its permissions, before the umask. A failed write raises `WriteError`.
    """
    with _partial_file(path, mode) as (file, partial):
        yield file
        _flush(file, path)
        with writing_to(path):
            partial.replace(path)


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Write `content` to `path` whole, or not at all."""
    with atomic_write(path, mode=mode) as file:
        file.write(content)


def write_together(contents: Mapping[Path, bytes], *, outdated: Sequence[Path] = ()) -> None:
    """Write files that belong together, and delete the `outdated` ones.

    If one cannot be written, no file changes. The last file is absent while the others are
    replaced, so not even a crash shows a mix of old and new to a reader that needs that file.
    """
    with ExitStack() as stack:
        partials = {}
        for path, content in contents.items():
            file, partials[path] = stack.enter_context(_partial_file(path, 0o666))
            file.write(content)
            _flush(file, path)
        with interrupts_postponed():
            for path in (*outdated, *list(contents)[-1:]):
                with writing_to(path):
                    path.unlink(missing_ok=True)
            for path, partial in partials.items():
                with writing_to(path):
                    partial.replace(path)


def flush_folder(folder: Path) -> None:
    """Flush a folder's list of files to disk, so that a new name in it outlasts a power cut."""
    with suppress(OSError), ExitStack() as stack:  # Some file systems cannot flush a folder.
        stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
        os.fsync(descriptor)


def check_output_file(path: Path, *, force: bool) -> None:
    """Refuse an output that cannot be written, or that exists unless `force` is set.

    Call this before any work is done.
    """
    if path.is_dir():
        raise EncoderGuardError(f"{path} is a folder, where a file is to be written.")
    if path.exists() and not force:
        raise EncoderGuardError(f"{path} exists. Choose another --out, or add --force.")
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir():
        raise EncoderGuardError(f"{nearest} is a file, where a folder is needed.")
    if os.statvfs(nearest).f_flag & os.ST_RDONLY:
        raise EncoderGuardError(f"{nearest} is on a read-only disk. Choose another --out.")
    if not os.access(nearest, os.W_OK):
        raise EncoderGuardError(f"No permission to write in {nearest}. Choose another --out.")


@contextmanager
def exclusive_use(folder: Path, name: str) -> Iterator[None]:
    """Lock a folder against a second run of the kind that `name` gives, such as "audit".

    The lock ends with the block, or with the process.
    """
    is_new, path = not folder.exists(), folder / f".{name}.lock"
    lock = FileLock(path)
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise EncoderGuardError(
                f"Another {name} is using {folder}. Stop it, or choose another folder."
            ) from None
    try:
        yield
    finally:
        # A folder that was made here is removed again, unless the run wrote something in it.
        with suppress(OSError):
            path.unlink()
            if is_new:
                folder.rmdir()
        lock.release()
