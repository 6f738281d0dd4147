"""Collecting an account's images in a window, and examining the window each time that it fills."""

import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.defences.alerts.distribution import (
    HISTORY_WINDOWS,
    RegisteredImages,
    find_foreign,
    find_sweep,
)
from encoderguard.defences.alerts.findings import Finding
from encoderguard.defences.alerts.repeats import find_repeats
from encoderguard.defences.alerts.synthetic import find_synthetic, look_drawn, look_like_noise
from encoderguard.embeddings import unit_rows
from encoderguard.fingerprint.basis import Basis

WINDOW_IMAGES = 96
"""The number of distinct images that are examined together."""

_SKETCH_SIZE = 128
_OVERHEAD_BYTES = 1_200  # A window's Python objects, its history, and its entry in a dictionary.


class Query(NamedTuple):
    """What a window is told of one image. It has none of the image's pixels."""

    checksum: int
    embedding: Floats
    sketch: bytes
    """The embedding's direction, projected to at most 128 values of 16 bits."""
    is_noise: bool
    is_drawn: bool


@dataclass(slots=True)
class Window:
    """What is kept of one account's images: a summary of those since the window last filled."""

    queries: int = 0
    """The number of images that the account has sent, in all of its windows and with resends."""
    history: tuple[float, ...] = ()
    """`Shift.leading` of the latest full windows, oldest first."""
    checksums: "array[int]" = field(default_factory=lambda: array("I"))
    sketches: bytearray = field(default_factory=bytearray)
    embedding_sum: Floats | None = None
    noise: int = 0
    drawn: int = 0

    @property
    def size(self) -> int:
        """The memory that the window takes, in bytes, to within about a tenth."""
        summed = 0 if self.embedding_sum is None else self.embedding_sum.nbytes
        return _OVERHEAD_BYTES + len(self.sketches) + 4 * len(self.checksums) + summed

    def empty(self) -> None:
        """Forget the images, and keep the history and the count of queries."""
        self.checksums, self.sketches, self.embedding_sum = array("I"), bytearray(), None
        self.noise = self.drawn = 0


class Detector:
    """Looks for the signs of a theft in the images that one model is sent.

    Without a basis, it can find only synthetic images and augmented repeats.
    """

    def __init__(self, dimension: int, basis: Basis | None) -> None:
        self._registered = RegisteredImages(basis) if basis else None
        self._projection: Floats | None = None
        if dimension > _SKETCH_SIZE:
            random = np.random.default_rng(0).standard_normal((dimension, _SKETCH_SIZE), np.float32)
            self._projection = np.linalg.qr(random)[0]

    def describe(self, embeddings: Floats, grids: Pixels) -> list[Query]:
        """Describe N images, from their finite clean embeddings, N×d, and their `pixel_grids`."""
        sketches = unit_rows(embeddings)
        if self._projection is not None:
            sketches = sketches @ self._projection
        noise = look_like_noise(grids)
        return list(
            map(
                Query,
                (zlib.crc32(grid.data) for grid in grids),
                embeddings,
                (sketch.tobytes() for sketch in sketches.astype(np.float16)),
                noise.tolist(),
                (look_drawn(grids) & ~noise).tolist(),
            )
        )

    def add(self, window: Window, query: Query) -> list[Finding]:
        """Add an image to an account's window, and return the findings if that fills the window.

        An image that the window has already is left out, so a retry or a resend shows nothing.
        """
        window.queries += 1
        if query.checksum in window.checksums:
            return []
        window.checksums.append(query.checksum)
        window.sketches += query.sketch
        window.noise += query.is_noise
        window.drawn += query.is_drawn
        if self._registered and window.embedding_sum is None:
            window.embedding_sum = query.embedding.copy()
        elif window.embedding_sum is not None:
            window.embedding_sum += query.embedding
        if len(window.checksums) < WINDOW_IMAGES:
            return []
        try:
            findings = [each for each in self._examine(window) if each]
        finally:
            window.empty()
        return [
            replace(each, figures={**each.figures, "queries": window.queries}) for each in findings
        ]

    def _examine(self, window: Window) -> Iterator[Finding | None]:
        """Yield each rule's finding on a full window, and add the window to its history."""
        sketches = np.frombuffer(window.sketches, np.float16).reshape(WINDOW_IMAGES, -1)
        yield find_repeats(sketches.astype(np.float32))
        synthetic = find_synthetic(window.noise, window.drawn, WINDOW_IMAGES)
        if self._registered is None or window.embedding_sum is None:
            yield synthetic
            return
        shift = self._registered.shift_of(window.embedding_sum / WINDOW_IMAGES, WINDOW_IMAGES)
        # The registered images may be drawings or textures themselves.
        if not shift.is_ordinary:
            yield synthetic or find_foreign(shift, WINDOW_IMAGES)
        window.history = (*window.history, shift.leading)[-HISTORY_WINDOWS:]
        yield find_sweep(window.history, WINDOW_IMAGES)
