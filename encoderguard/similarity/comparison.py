"""Every similarity score at once."""

from typing import Protocol

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, renamed, silent
from encoderguard.seeds import derive_seed
from encoderguard.similarity.alignment import linear_cka, procrustes
from encoderguard.similarity.distances import row_distances
from encoderguard.similarity.mutual_information import mutual_information
from encoderguard.similarity.scores import Similarity

MAX_IMAGES = 20_000  # The paper's number. Finding neighbours is quadratic in it.
MIN_IMAGES = 3


class Comparable(Protocol):
    """An `Encoder`, or one that runs elsewhere."""

    name: str

    def embed(self, images: ImageSet, progress: Progress) -> Floats: ...

    def untrained(self, seed: int) -> "Comparable | None": ...


def compare(
    first: Comparable | Floats,
    second: Comparable | Floats,
    images: ImageSet | None = None,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Similarity:
    """Each side is an encoder, or its N×d embeddings of `images`. `first` is the victim."""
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
            rows = side.embed(images.select(chosen), renamed(progress, f"Embedding with {name}"))
        require_informative(rows, getattr(side, "name", name.capitalize()))
        return rows

    a, b = rows_of(first, "the first encoder"), rows_of(second, "the second encoder")
    twin = None if isinstance(first, np.ndarray) else first.untrained(derive_seed(seed, "baseline"))
    if twin is None or images is None:
        baseline = generator.permutation(a)
    else:
        baseline = twin.embed(images.select(chosen), renamed(progress, "Embedding the baseline"))
    progress("Scoring", 0, 1)
    similarity = score_embeddings(a, b, baseline)
    progress("Scoring", 1, 1)
    return similarity


def score_embeddings(a: Floats, b: Floats, baseline: Floats) -> Similarity:
    """`baseline` stands for no relation to `a`, as an untrained encoder's embeddings do."""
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
