"""An owner's images, as a defence is fitted on them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_informative, unit_rows
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

MIN_IMAGES, MAX_IMAGES = 50, 10_000
CLUSTERS = 10
_FEWEST_IN_A_CLASS = 4  # On average.


@dataclass(frozen=True)
class OwnerSample:
    """Distinct images in a random order, so that any slice is a fair sample."""

    encoder_identity: str
    images: ImageSet
    embeddings: Floats
    classes: NDArray[Any]
    """The labels, or else clusters of the embeddings."""
    is_labelled: bool

    @classmethod
    def of(cls, encoder: Encoder, images: ImageSet, seed: int, progress: Progress) -> Self:
        images = distinct_sample(images, seed)
        embeddings, labels = np.array(encoder.embed(images, progress)), images.labels
        require_informative(embeddings, encoder.name)
        if labels is not None and 2 <= len(set(labels)) <= len(labels) // _FEWEST_IN_A_CLASS:
            return cls(encoder.identity, images, embeddings, labels, True)
        clusters = cluster(embeddings - embeddings.mean(axis=0), CLUSTERS, seed).labels_
        return cls(encoder.identity, images, embeddings, clusters, False)

    def __len__(self) -> int:
        return len(self.images)


def distinct_sample(images: ImageSet, seed: int) -> ImageSet:
    order = np.random.default_rng(derive_seed(seed, "owned")).permutation(len(images))
    images = images.select(order[:MAX_IMAGES])
    images = images.select(list(images.distinct().values()))
    require_enough(len(images), images.name)
    return images


def require_enough(distinct_images: int, name: str) -> None:
    if distinct_images < MIN_IMAGES:
        raise DataError(
            f"It takes at least {MIN_IMAGES} distinct images, and {name} has {distinct_images}. "
            "Give thousands, like your customers'."
        )


def cluster(centred: Floats, count: int, seed: int) -> KMeans:
    """By direction."""
    model = KMeans(count, n_init=1, max_iter=50, random_state=derive_seed(seed, count) % 2**32)
    return model.fit(unit_rows(centred))
