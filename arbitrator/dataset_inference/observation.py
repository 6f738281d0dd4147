"""What an encoder answers to the views. The tests see this, and never the encoder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from arbitrator.dataset_inference.views import Views
from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress

_MAX_VIEW_DIMENSION = 1024


class Embedder(Protocol):
    name: str

    @property
    def identity(self) -> str: ...

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]: ...


@dataclass(frozen=True)
class Observation:
    plain: Floats
    """N×d, of the images themselves."""
    views: Floats
    """N×(1 + views)×k, the plain one first. Wide embeddings are projected at random to k."""

    @classmethod
    def gather(
        cls, answers: Iterable[Floats], places: Indices, per_image: int, progress: Progress
    ) -> "Observation":
        """`places` gives each answer's cell, in the order in which they come."""
        done = 0
        for rows in answers:
            if not done:
                width, count = rows.shape[1], len(places) // per_image
                kept = min(width, _MAX_VIEW_DIMENSION)
                plain = scratch_array((count, width), np.float32)
                views = scratch_array((count, per_image, kept), np.float32)
                sketch = np.random.default_rng(0).standard_normal((width, kept), dtype=np.float32)
            images, numbers = np.divmod(places[done : done + len(rows)], per_image)
            plain[images[numbers == 0]] = rows[numbers == 0]
            views[images, numbers] = rows if kept == width else rows @ sketch
            done += len(rows)
            progress("Embedding views", done, len(places))
        return cls(plain, views)


def observe(
    encoder: Embedder, views: Views, progress: Progress, rows: Indices | None = None
) -> Observation:
    cells = views.cells(np.arange(len(views)) if rows is None else rows)
    answers = encoder.embed_batches(views.batches(cells))
    return Observation.gather(answers, np.arange(len(cells)), views.per_image, progress)


def embed_plain(encoder: Embedder, views: Views, rows: Indices) -> Floats:
    batches = views.batches(views.cells(rows, plain_only=True))
    return np.concatenate(list(encoder.embed_batches(batches)))
