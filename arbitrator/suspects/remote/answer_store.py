"""An API's answers as they are stored, in the order in which they were asked for."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.errors import EncoderError
from encoderguard.storage.files import atomic_write

FORMAT_VERSION = 1


class UnusableAnswersError(EncoderError):
    """No further answer could mend what is stored, so the claim is not resumed."""


class Answers:
    """A folder with one `.npy` for each request, named by the position of its first query."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths: list[Path] = []
        self.count = 0
        self._dimension: int | None = None
        while (path := self._next_path()).exists():
            self._note(path, np.load(path, mmap_mode="r"))

    def _next_path(self) -> Path:
        return self._folder / f"{self.count:09d}.v{FORMAT_VERSION}.npy"

    def _note(self, path: Path, rows: Floats) -> None:
        self._paths.append(path)
        self.count, self._dimension = self.count + len(rows), rows.shape[1]

    def add(self, rows: Floats) -> None:
        if self._dimension not in (None, rows.shape[1]):
            raise UnusableAnswersError(
                f"The suspect's dimension changed from {self._dimension} to {rows.shape[1]}."
            )
        with atomic_write(path := self._next_path()) as file:
            np.save(file, rows.astype("<f4"))
        self._note(path, rows)

    def __iter__(self) -> Iterator[Floats]:
        return map(np.load, self._paths)


def zip_answers(folder: Path, file: IO[bytes]) -> None:
    """A claim's whole store. In the order of their paths, the values give the verdict's hash."""
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(folder.glob("*/[0-9]*.npy")):
            archive.write(path, path.relative_to(folder))
