"""Steps that leave a vector for each of some images, which many later steps then share."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock
from typing_extensions import override

from encoderguard.arrays import Floats
from encoderguard.encoders.loader import load_encoder
from encoderguard.storage.files import atomic_write
from workbench.audit.embedding_cache import CachingEncoder
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Step, StepContext
from workbench.reproduce.steps.models import ImportStep, ModelStep

CACHE_FOLDER = "embeddings"
"""The folder in a run's output that holds the embeddings which its seeds share."""


@contextmanager
def caching_encoder(bundle: Path, context: StepContext) -> Iterator[CachingEncoder]:
    """Yield an encoder that runs once for each image, over all of a run's steps and seeds."""
    encoder = load_encoder(bundle, device=context.device)
    caching = CachingEncoder(encoder, context.out / CACHE_FOLDER)
    yield caching
    caching.save()


class VectorsStep(Step):
    """A step that leaves an N×d array, with a row for each of N images."""

    @property
    @abstractmethod
    def shown(self) -> ImageSlice:
        """The images that the rows belong to."""

    @abstractmethod
    def compute(self, context: StepContext) -> Floats:
        """Return the N×d array, which `run` then stores."""

    def vectors(self, context: StepContext) -> Floats:
        """Read the N×d array of a step that is done."""
        rows: Floats = np.load(self.folder(context) / "vectors.npy")
        return rows

    @override
    def run(self, context: StepContext) -> None:
        rows = self.compute(context).astype(np.float32)
        with atomic_write(self.folder(context) / "vectors.npy") as file:
            np.save(file, rows)


@dataclass(frozen=True)
class EmbedStep(VectorsStep):
    """Runs an encoder on images, with no service and so with no mark."""

    title_format = "embedding {images}, after {model.title}"
    description_format = "Embedded(model={model}, images={images})"

    model: ModelStep
    images: ImageSlice

    @property
    @override
    def shown(self) -> ImageSlice:
        return self.images

    @override
    def compute(self, context: StepContext) -> Floats:
        bundle, images = self.model.bundle(context), self.images.load()
        if not isinstance(self.model, ImportStep):  # Only a published model is in every seed.
            return load_encoder(bundle, device=context.device).embed(images, context.progress)
        # The same step of another seed waits, and then finds every embedding in the cache.
        lock = FileLock(context.out / CACHE_FOLDER / f".{self.name}.lock")
        with lock, caching_encoder(bundle, context) as encoder:
            return encoder.embed(images, context.progress)
