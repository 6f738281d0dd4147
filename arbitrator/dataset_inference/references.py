"""Reference encoders, which tell how hard each image is. They are never given the split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from arbitrator.dataset_inference.consistency import consistency_scores
from arbitrator.dataset_inference.observation import Embedder, observe
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.dataset_inference.views import Views
from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.architectures import new_spec
from encoderguard.encoders.encoder import Encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage, only_stages
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import check_version
from encoderguard.training.distillation import train_copy
from encoderguard.training.loop import Schedule
from encoderguard.training.losses import mse
from encoderguard.training.simclr import train_simclr

FORMAT_VERSION = 2
_BATCH_SIZE = 64  # On a pool this small, more steps make a better reference in the same time.
_IMAGES_PER_QUERY = 4  # The rough copy learns from answers to a quarter of the pool.
_COPY_LEARNING_RATE = 0.01


@dataclass(frozen=True)
class References:
    """What the reference encoders make of N images."""

    scores: Floats
    """The N×k×s consistency scores: s for each image from each of k references."""
    embeddings: Floats
    """The last reference's N×d embeddings of the plain images. It is a trained one, if any is."""

    def select(self, rows: Indices) -> "References":
        """Return the scores and embeddings of the images at `rows`."""
        return References(self.scores[rows], self.embeddings[rows])

    def write(self, path: Path) -> None:
        """Write the arrays to an `.npz` file, atomically."""
        with atomic_write(path) as file:
            np.savez(
                file, format_version=FORMAT_VERSION, scores=self.scores, embeddings=self.embeddings
            )

    @classmethod
    def read(cls, path: Path) -> "References":
        """Read a file that `write` made, and refuse one from a later release."""
        with np.load(path) as stored:
            check_version(path.name, int(stored["format_version"]), FORMAT_VERSION)
            return cls(stored["scores"], stored["embeddings"])


def train_references(
    views: Views, settings: InferenceSettings, *, seed: int, device: str, progress: Progress
) -> Iterator[Encoder]:
    """Yield an untrained encoder, a rough copy of the first trained one, and the trained ones.

    The copy shows which images are hard for copies, whatever they were copied from.
    """
    images = ImageSet.from_array(views.originals)
    for number in range(settings.references + 1):
        reference = train_simclr(
            images,
            Schedule(settings.reference_epochs if number else 0, _BATCH_SIZE),
            seed=derive_seed(seed, "reference", number),
            device=device,
            progress=only_stages(progress, Training=f"Training reference {number}"),
        )
        if number == 1:
            queries = images.sample(len(images) // _IMAGES_PER_QUERY, derive_seed(seed, "queries"))
            yield train_copy(
                queries,
                reference.embed(queries),
                new_spec("tiny", queries),
                mse,
                Schedule(settings.reference_epochs, _BATCH_SIZE, _COPY_LEARNING_RATE),
                seed=derive_seed(seed, "copy"),
                device=reference.device,
                progress=only_stages(progress, Training="Copying reference 1"),
            )
        yield reference


def score_references(encoders: Iterable[Embedder], views: Views, progress: Progress) -> References:
    """Embed every view with each reference encoder, and compute its consistency scores."""
    scores = []
    for number, encoder in enumerate(encoders, start=1):
        observation = observe(encoder, views, as_stage(progress, f"Scoring reference {number}"))
        scores.append(consistency_scores(observation.views))
    return References(np.stack(scores, axis=1), np.array(observation.plain))
