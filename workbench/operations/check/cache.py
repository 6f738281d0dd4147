"""What a check keeps on disk, so that the next one neither embeds images nor loads an encoder."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import encoderguard
from encoderguard.api.npy import from_npy, to_npy
from encoderguard.arrays import Floats, Indices
from encoderguard.encoders import hub
from encoderguard.errors import EncoderGuardError, WriteError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent
from encoderguard.storage.files import check_output_file
from service.engines.cache import cached

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
BLOCK_SIZE = 100
"""How many images share a file. A check on the first images of an earlier one finds their files."""


class Cache:
    """Bytes by their keys: in a folder under `--cache`, or else in memory."""

    def __init__(self, root: Path | None) -> None:
        self._folder = root and root.expanduser() / "checks"
        self._in_memory: dict[tuple[str, ...], bytes] = {}
        self._has_warned = False
        try:
            if self._folder:
                check_output_file(self._folder / "any", force=True)
        except EncoderGuardError:
            logger.warning(f"--cache {root} cannot be written, so every check embeds afresh.")
            self._folder = None

    def get(self, key: Sequence[str], make: Callable[[], bytes]) -> bytes:
        """Return what is kept under `key`, or make it and keep it."""
        if self._folder:
            return cached(self._folder, [f"check {FORMAT_VERSION}", *key], make, self._warn_once)
        if (content := self._in_memory.get(tuple(key))) is None:
            content = self._in_memory[tuple(key)] = make()
        return content

    def _warn_once(self, error: WriteError) -> None:
        if not self._has_warned:
            logger.warning(f"The next check will embed afresh what --cache cannot keep. {error}")
        self._has_warned = True


class CachedImages:
    """Images whose embeddings and thumbnails are computed once, and found again by their hashes."""

    def __init__(self, images: ImageSet, cache: Cache, progress: Progress = silent) -> None:
        self._images, self._cache, self._progress = images, cache, progress
        self._hashes: dict[int, str] = {}

    def rows(
        self, positions: Indices, identity: str, compute: Callable[[ImageSet], Floats], stage: str
    ) -> Floats:
        """Return what `compute` gives for the images at `positions`, with a row for each.

        `identity` stands for all that `compute` depends on, and `stage` is its name in progress.
        """
        new = [each for each in positions.tolist() if each not in self._hashes]
        self._hashes.update(zip(new, self._images.select(new).stored_hashes(), strict=True))

        def block_at(start: int) -> Floats:
            block = positions[start : start + BLOCK_SIZE].tolist()

            def make() -> bytes:
                content = to_npy(np.asarray(compute(self._images.select(block)), np.float32))
                self._progress(stage, start + len(block), len(positions))
                return content

            key = [identity, *(self._hashes[each] for each in block)]
            return from_npy(self._cache.get(key, make), "A file in --cache")

        return np.concatenate(list(map(block_at, range(0, len(positions), BLOCK_SIZE))))


class LazyEncoder:
    """An ENCODER that is loaded only when it must embed, which for some takes many seconds."""

    def __init__(self, source: str | Path, cache: Cache, device: str) -> None:
        self.name, self._cache, self._device = str(source), cache, device

    @cached_property
    def _encoder(self) -> "encoderguard.Encoder":
        return encoderguard.load_encoder(self.name, device=self._device)

    @cached_property
    def identity(self) -> str:
        """The encoder's identity, which is remembered for as long as none of its files changes."""
        if self.name.startswith("hf:"):
            path = hub.download(self.name.removeprefix("hf:"))
        else:
            path = Path(os.path.expanduser(self.name))  # noqa: PTH111 - as `load_encoder` does
        if not (self.name and path.exists()):
            return self._encoder.identity
        files = sorted(filter(Path.is_file, [path, *path.rglob("*")]))
        key = ["identity", str(path.resolve()), *map(_version_of, files)]
        return self._cache.get(key, lambda: self._encoder.identity.encode()).decode()

    def embed(self, images: ImageSet) -> Floats:
        """Return the images' N×d embeddings."""
        return self._encoder.embed(images)


def _version_of(file: Path) -> str:
    """Return a text that changes whenever a file is written or replaced."""
    status = file.stat()
    return f"{file.name} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
