"""Comparing two encoders, or their embeddings, by every similarity score at once."""

from typing import Protocol

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, as_stage, silent
from encoderguard.seeds import derive_seed
from encoderguard.similarity.alignment import linear_cka, procrustes
from encoderguard.similarity.distances import row_distances
from encoderguard.similarity.mutual_information import mutual_information
from encoderguard.similarity.scores import Similarity

MAX_IMAGES = 20_000  # As in the paper. The time to find neighbours is quadratic in the images.
MIN_IMAGES = 3


class Comparable(Protocol):
    """What `compare` needs of an encoder, which may be an `Encoder` or run elsewhere."""

    name: str

    def embed(self, images: ImageSet, progress: Progress) -> Floats:
        """Return the images' embeddings as N×d."""

    def untrained(self, seed: int) -> "Comparable | None":
        """Return the same architecture with random weights, or None if that cannot be built."""


def compare(
    first: Comparable | Floats,
    second: Comparable | Floats,
    images: ImageSet | None = None,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Similarity:
    """Score how alike two encoders are, on at most 20,000 images that the seed draws.

    Each side is an encoder, or its N×d embeddings of `images`. `first` is the victim: mutual
    information is scaled against an untrained encoder like it, or else against its shuffled rows.
    """
    counts = {
        len(side) for side in (first, second, images) if isinstance(side, np.ndarray | ImageSet)
    }
    if len(counts) > 1:
        raise DataError(
            f"One side has {min(counts):,} images and the other {max(counts):,}. "
            "Both must embed the same images, in the same order."
        )
    count = max(counts, default=0)
    if count < MIN_IMAGES:
        raise DataError(f"A comparison needs at least {MIN_IMAGES} images, and there are {count}.")
    generator = np.random.default_rng(derive_seed(seed, "comparison"))
    chosen = np.sort(generator.permutation(count)[:MAX_IMAGES])

    def rows_of(side: Comparable | Floats, name: str) -> Floats:
        if isinstance(side, np.ndarray):
            rows = np.asarray(side if count == len(chosen) else side[chosen], dtype=np.float32)
        elif images is None:
            raise DataError(f"Comparing {side.name} needs images to embed.")
        else:
            rows = side.embed(images.select(chosen), as_stage(progress, f"Embedding with {name}"))
        require_informative(rows, getattr(side, "name", name.capitalize()))
        return rows

    a, b = rows_of(first, "the first encoder"), rows_of(second, "the second encoder")
    baseline_seed = derive_seed(seed, "baseline")
    untrained = None if isinstance(first, np.ndarray) else first.untrained(baseline_seed)
    if untrained is None or images is None:
        baseline = generator.permutation(a)
    else:
        stage = as_stage(progress, "Embedding the baseline")
        baseline = untrained.embed(images.select(chosen), stage)
    progress("Scoring", 0, 1)
    similarity = score_embeddings(a, b, baseline)
    progress("Scoring", 1, 1)
    return similarity


def score_embeddings(a: Floats, b: Floats, baseline: Floats) -> Similarity:
    """Return every score that applies to two encoders' embeddings of the same N images.

    `baseline` is embeddings with no relation to `a`, such as an untrained encoder's.
    """
    scores = {"cka": linear_cka(a, b), "procrustes": procrustes(a, b)}
    notes = []
    if a.shape == b.shape:
        scores |= {
            key: float(rows.mean(dtype=np.float64)) for key, rows in row_distances(a, b).items()
        }
        scores |= {"cosine_score": abs(scores["cosine"]), "l2_score": 1 - scores["l2"]}
    else:
        notes.append(
            f"The dimensions differ ({a.shape[1]} and {b.shape[1]}), "
            "so there is no cosine, ℓ2 score or distance."
        )
    if information := mutual_information(a, b, baseline):
        scores["mutual_information"] = information.value
        scores["mutual_information_score"] = information.score
    else:
        notes.append("Too few embeddings are distinct for a mutual-information score.")
    return Similarity(images=len(a), notes=tuple(notes), **scores)
