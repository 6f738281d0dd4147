"""The stored answers of a suspect's API, in the order in which they were asked for."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderError
from encoderguard.storage.files import atomic_write

FORMAT_VERSION = 1
_ANSWER_FILES = "*/[0-9]*.npy"


class UnusableAnswersError(EncoderError):
    """No further answer could mend what an API has answered, so its claim cannot be resumed."""


class AnswerStore:
    """A folder with one `.npy` for each request, named by the position of its first query.

    `count` is the number of stored embeddings. Iterating yields each request's n×d, in order.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: list[Path] = []
        self.count = 0
        self._dimension: int | None = None
        while (path := self._next_path()).exists():
            self._track(path, np.load(path, mmap_mode="r"))

    def _next_path(self) -> Path:
        return self._folder / f"{self.count:09d}.v{FORMAT_VERSION}.npy"

    def _track(self, path: Path, rows: Floats) -> None:
        self._paths.append(path)
        self.count, self._dimension = self.count + len(rows), rows.shape[1]

    def add(self, rows: Floats) -> None:
        """Store the n×d embeddings that answered the next request."""
        if self._dimension not in (None, rows.shape[1]):
            raise UnusableAnswersError(
                f"The suspect's dimension changed from {self._dimension} to {rows.shape[1]}."
            )
        with atomic_write(path := self._next_path()) as file:
            np.save(file, rows.astype("<f4"))
        self._track(path, rows)

    def __iter__(self) -> Iterator[Floats]:
        return map(np.load, self._paths)


def has_answers(folder: Path) -> bool:
    """Return whether a claim's folder holds any stored answer."""
    return any(folder.glob(_ANSWER_FILES))


def zip_answers(folder: Path, file: IO[bytes]) -> None:
    """Write all of a claim's stored answers to `file`, as a zip.

    Their values, taken in the order of their paths, give the hash in the verdict.
    """
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(folder.glob(_ANSWER_FILES)):
            archive.write(path, path.relative_to(folder))
