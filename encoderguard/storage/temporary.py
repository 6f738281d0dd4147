"""Temporary files and folders, whose failed writes name the temporary folder and not an input."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from encoderguard.errors import NO_SPACE_CODES, TemporaryWriteError
from encoderguard.storage.files import ReportingFile, writing_to


def temporary_file() -> io.BufferedRandom:
    """Open a temporary file to write and read. It has no name, so it is never left behind."""
    folder = tempfile.gettempdir()
    with writing_to(folder, TemporaryWriteError), tempfile.TemporaryFile(buffering=0) as file:
        return ReportingFile.buffered(os.dup(file.fileno()), folder, TemporaryWriteError)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a temporary folder for another library to write in, and delete it afterwards."""
    with reporting_full_temporary_folder(), tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def reporting_full_temporary_folder() -> Iterator[None]:
    """Raise any lack of space in the block as a `TemporaryWriteError`."""
    try:
        yield
    except Exception as error:
        # Some libraries, such as safetensors and shutil, keep the cause only in their message.
        for code in NO_SPACE_CODES:
            if (cause := os.strerror(code)) in str(error):
                raise TemporaryWriteError(code, cause, tempfile.gettempdir()) from error
        raise
