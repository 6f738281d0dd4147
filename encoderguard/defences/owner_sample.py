"""The sample of an owner's images on which a defence is fitted."""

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
"""The number of clusters that stand in for classes where there are no usable labels."""
_MIN_MEAN_CLASS_SIZE = 4  # Labels with fewer images to a class are not used.


@dataclass(frozen=True)
class OwnerSample:
    """An owner's distinct images with their N×d clean embeddings and their classes.

    The images are in a random order, so any slice is a fair sample.
    """

    encoder_identity: str
    images: ImageSet
    embeddings: Floats
    classes: NDArray[Any]
    """Each image's label or, without usable labels, the cluster of its embedding."""
    is_labelled: bool

    @classmethod
    def of(cls, encoder: Encoder, images: ImageSet, seed: int, progress: Progress) -> Self:
        """Draw a sample of the images, embed it, and cluster it if its labels are of no use."""
        images = distinct_sample(images, seed)
        embeddings, labels = np.array(encoder.embed(images, progress)), images.labels
        require_informative(embeddings, encoder.name)
        if labels is not None and 2 <= len(set(labels)) <= len(labels) // _MIN_MEAN_CLASS_SIZE:
            return cls(encoder.identity, images, embeddings, labels, is_labelled=True)
        centred = embeddings - embeddings.mean(axis=0)
        clusters = cluster_by_direction(centred, CLUSTERS, seed).labels_
        return cls(encoder.identity, images, embeddings, clusters, is_labelled=False)

    def __len__(self) -> int:
        return len(self.images)


def distinct_sample(images: ImageSet, seed: int) -> ImageSet:
    """Return at most `MAX_IMAGES` distinct images in a random order, or refuse too few."""
    order = np.random.default_rng(derive_seed(seed, "owned")).permutation(len(images))
    images = images.select(order[:MAX_IMAGES])
    images = images.select(list(images.distinct().values()))
    require_enough_images(len(images), images.name)
    return images


def require_enough_images(distinct_images: int, name: str) -> None:
    """Refuse a set that has too few distinct images to fit a defence on."""
    if distinct_images < MIN_IMAGES:
        raise DataError(
            f"Fitting a defence takes at least {MIN_IMAGES} distinct images, and {name} has "
            f"{distinct_images}. Give thousands, like your customers'."
        )


def cluster_by_direction(centred: Floats, count: int, seed: int) -> KMeans:
    """Fit k-means with `count` clusters to N×d centred embeddings, each scaled to length one."""
    model = KMeans(count, n_init=1, max_iter=50, random_state=derive_seed(seed, count) % 2**32)
    return model.fit(unit_rows(centred))
