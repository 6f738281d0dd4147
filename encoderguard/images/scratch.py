"""Temporary disk space for data that may not fit in memory.

The temporary files have no names, so none is left behind, however the process ends.
"""

import io
import math
import mmap
import os
import shutil
import sys
import threading
import weakref
from typing import IO, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from encoderguard.storage.temporary import reporting_full_temporary_folder, temporary_file

IN_MEMORY_BYTES = 256 << 20


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an array to fill, which is in memory up to `IN_MEMORY_BYTES` and on disk beyond."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with reporting_full_temporary_folder(), temporary_file() as file:
        # Filling a map on a full disk kills the process with SIGBUS, so the room is taken first.
        if sys.platform != "darwin":
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype=dtype, mode="w+", shape=shape)


def map_stream(stream: IO[bytes]) -> NDArray[np.uint8]:
    """Copy the rest of a stream, such as a decompressor's, to disk, and map it as flat bytes."""
    with temporary_file() as file:
        shutil.copyfileobj(stream, file)
        file.flush()
        return np.memmap(file, dtype=np.uint8, mode="r") if file.tell() else np.empty(0, np.uint8)


class Spool:
    """A temporary file of byte strings that arrive in one pass, and are read later in any order."""

    def __init__(self) -> None:
        self._file = temporary_file()
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.raw.close)

    def add(self, stream: IO[bytes]) -> tuple[int, int]:
        """Append the rest of a stream, and return its span (offset and size) for `open`."""
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            shutil.copyfileobj(stream, self._file)
            self._file.flush()
            return start, self._file.tell() - start

    def open(self, span: tuple[int, int]) -> IO[bytes]:
        """Open the bytes that `add` stored at a span. A large span is mapped instead of read."""
        start, size = span
        with self._lock:
            if size <= IN_MEMORY_BYTES:
                self._file.seek(start)
                return io.BytesIO(self._file.read(size))
            skip = start % mmap.ALLOCATIONGRANULARITY
            view = mmap.mmap(
                self._file.fileno(), size + skip, access=mmap.ACCESS_READ, offset=start - skip
            )
        view.seek(skip)
        return cast(IO[bytes], view)
