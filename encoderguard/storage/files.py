"""Safe writing of outputs, so that an interruption or a mistake loses nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from encoderguard.errors import EncoderGuardError


@contextmanager
def atomic_write(path: Path, *, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a file that will appear at `path` whole and flushed to disk, or not at all.

    `mode` gives its permissions, before the umask.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Write `content` to `path` whole, or not at all."""
    with atomic_write(path, mode=mode) as file:
        file.write(content)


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
    if not os.access(nearest, os.W_OK):
        raise EncoderGuardError(f"No permission to write in {nearest}. Choose another --out.")


@contextmanager
def exclusive_use(folder: Path, name: str) -> Iterator[None]:
    """Lock a folder against a second run of the kind that `name` gives, such as "audit".

    The lock ends with the block, or with the process.
    """
    is_new, path = not folder.exists(), folder / f".{name}.lock"
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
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
