"""The owner's side of a fingerprint: a basis before the key exists, and a mark once it does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.evaluation import two_fold_probe
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import (
    COLLECTION_SIZE,
    DEFAULT_SLOTS,
    MarkCost,
    QualityLimits,
)
from encoderguard.fingerprint.strength import CostMeter, strongest_mark
from encoderguard.images.decoder import pixel_hash
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import in_batches
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed

_TRIAL_KEY = "00" * 32


@dataclass(frozen=True)
class FingerprintDraft:
    """A fingerprint that lacks only its key, with the sample that will set its strength."""

    basis: Basis
    sample: Sample
    labels: NDArray[Any] | None
    """The labels of the sample's images, if they have any."""
    limits: QualityLimits

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        images: ImageSet,
        limits: QualityLimits,
        seed: int,
        progress: Progress,
    ) -> Self:
        """Fit a basis on up to 5,000 images, and check that a mark can keep within the limits."""
        images = images.sample(COLLECTION_SIZE, seed)
        sample, distinct = _distinct_sample(encoder, images, progress)
        # The images' hashes keep this seed secret. A thief could guess `seed`, and so the filters.
        basis_seed = derive_seed(seed, "basis", encoder.identity, *distinct)
        basis = fit_basis(sample, encoder.spec.preprocessing, basis_seed)
        # A key is issued once, so whatever can fail must fail before it is asked for.
        strongest_mark(basis, _TRIAL_KEY, sample, limits, progress)
        return cls(basis, sample, images.select(list(distinct.values())).labels, limits)

    def mark(
        self,
        key: str,
        encoder_identity: str,
        adapter_identity: str | None = None,
        slots: int = DEFAULT_SLOTS,
    ) -> tuple[Mark, Floats]:
        """Return the strongest mark within the limits, and the sample's N×d marked answers."""
        strength, marked = strongest_mark(self.basis, key, self.sample, self.limits)
        mark = Mark(
            encoder_identity=encoder_identity,
            adapter_identity=adapter_identity,
            slots=slots,
            key=key,
            strength=strength,
            basis=self.basis,
        )
        return mark, marked

    def cost(self, marked: Floats) -> MarkCost:
        """Measure what customers lose, given the sample's N×d marked answers."""
        cost = CostMeter(self.sample.embeddings).cost(marked)
        if self.labels is None:
            return cost
        accuracies = {
            "clean_probe": two_fold_probe(self.sample.embeddings, self.labels),
            "marked_probe": two_fold_probe(marked, self.labels),
        }
        return cost.model_copy(update=accuracies)


def _distinct_sample(
    encoder: Encoder, images: ImageSet, progress: Progress
) -> tuple[Sample, dict[str, int]]:
    """Return a sample of the distinct images, and the index of each one by its hash.

    Hashes, embeddings and thumbnails are all taken in one pass, so each image is decoded once.
    """
    distinct: dict[str, int] = {}

    def prepared() -> Iterator[Pixels]:
        for index, image in enumerate(images):
            if distinct.setdefault(pixel_hash(image), index) == index:
                yield encoder.spec.preprocessing.prepare(image)
            progress("Embedding", index + 1, len(images))

    parts = [(encoder.embed_prepared(each), thumbnails(each)) for each in in_batches(prepared())]
    return Sample(*map(np.concatenate, zip(*parts, strict=True))), distinct
