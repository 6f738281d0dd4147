"""Temporary disk space for what may not fit in memory. Its files have no name, so none is left."""

import io
import math
import mmap
import shutil
import tempfile
import threading
import weakref
from typing import IO, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

IN_MEMORY_BYTES = 256 << 20


def scratch_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """An array to fill: in memory while it is small, and on disk beyond that."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype=dtype, mode="w+", shape=shape)


def map_stream(stream: IO[bytes]) -> NDArray[np.uint8]:
    """The rest of a stream, such as a decompressor's, as bytes mapped from disk."""
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(stream, file)
        file.flush()
        return np.memmap(file, dtype=np.uint8, mode="r") if file.tell() else np.empty(0, np.uint8)


class Spool:
    """Byte strings from a source that reads only forwards, kept for reading in any order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the spool
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def add(self, stream: IO[bytes]) -> tuple[int, int]:
        """Returns the place to pass to `open`."""
        with self._lock:
            start = self._file.seek(0, 2)
            shutil.copyfileobj(stream, self._file)
            return start, self._file.tell() - start

    def open(self, place: tuple[int, int]) -> IO[bytes]:
        start, size = place
        with self._lock:
            self._file.flush()
            if size <= IN_MEMORY_BYTES:
                self._file.seek(start)
                return io.BytesIO(self._file.read(size))
            skip = start % mmap.ALLOCATIONGRANULARITY
            view = mmap.mmap(
                self._file.fileno(), size + skip, access=mmap.ACCESS_READ, offset=start - skip
            )
        view.seek(skip)
        return cast(IO[bytes], view)
