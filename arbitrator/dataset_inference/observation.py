"""An encoder's embeddings of the images' views. The tests see these, and never the encoder."""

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
    """An encoder that can be observed, whether it runs in this process or in a child."""

    name: str

    @property
    def identity(self) -> str:
        """The hash of the encoder's description and weights."""

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]:
        """Yield n×d embeddings for each batch of n images."""


@dataclass(frozen=True)
class Observation:
    """One encoder's embeddings of every view of N images."""

    plain: Floats
    """The N×d embeddings of the images without augmentation."""
    views: Floats
    """The N×(1 + views)×k embeddings of all views, with the plain image first.

    k is d, unless wide embeddings were projected at random to 1,024 dimensions.
    """

    @classmethod
    def gather(
        cls, answers: Iterable[Floats], cells: Indices, per_image: int, progress: Progress
    ) -> "Observation":
        """Sort batches of embeddings, which may come in any order, by image and view.

        `cells` has `image × per_image + view` for each embedding, in the order of arrival.
        """
        done = 0
        for rows in answers:
            if not done:
                width, count = rows.shape[1], len(cells) // per_image
                view_width = min(width, _MAX_VIEW_DIMENSION)
                plain = scratch_array((count, width), np.float32)
                views = scratch_array((count, per_image, view_width), np.float32)
                generator = np.random.default_rng(0)
                projection = generator.standard_normal((width, view_width), dtype=np.float32)
            images, view_numbers = np.divmod(cells[done : done + len(rows)], per_image)
            plain[images[view_numbers == 0]] = rows[view_numbers == 0]
            views[images, view_numbers] = rows if view_width == width else rows @ projection
            done += len(rows)
            progress("Embedding views", done, len(cells))
        return cls(plain, views)


def observe(
    encoder: Embedder, views: Views, progress: Progress, rows: Indices | None = None
) -> Observation:
    """Embed every view of the images at `rows`, or of all the images."""
    cells = views.cells(np.arange(len(views.originals)) if rows is None else rows)
    answers = encoder.embed_batches(views.batches(cells))
    return Observation.gather(answers, np.arange(len(cells)), views.per_image, progress)


def embed_plain(encoder: Embedder, views: Views, rows: Indices) -> Floats:
    """Return the N×d embeddings of the images at `rows`, without augmentation."""
    batches = views.batches(views.cells(rows, plain_only=True))
    return np.concatenate(list(encoder.embed_batches(batches)))
