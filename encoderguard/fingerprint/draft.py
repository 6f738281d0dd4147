"""The owner's side of a fingerprint: drafting it before the key exists, and the file it ends in."""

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

_REHEARSAL_KEY = "00" * 32


@dataclass(frozen=True)
class FingerprintDraft:
    basis: Basis
    sample: Sample
    labels: NDArray[Any] | None
    allowance: QualityLimits

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        images: ImageSet,
        allowance: QualityLimits,
        seed: int,
        progress: Progress,
    ) -> Self:
        images = images.sample(COLLECTION_SIZE, seed)
        sample, distinct = _sample_of(encoder, images, progress)
        # With what a thief lacks, or the default seed would tell it the filters.
        private = derive_seed(seed, "basis", encoder.identity, *distinct)
        basis = fit_basis(sample, encoder.spec.preprocessing, private)
        # A key is issued once, so whatever can fail must fail before it is asked for.
        strongest_mark(basis, _REHEARSAL_KEY, sample, allowance, progress)
        return cls(basis, sample, images.select(list(distinct.values())).labels, allowance)

    def mark(
        self,
        key: str,
        encoder_identity: str,
        adapter_identity: str | None = None,
        slots: int = DEFAULT_SLOTS,
    ) -> tuple[Mark, Floats]:
        """The strongest within the allowance, and the sample's answers under it."""
        strength, marked = strongest_mark(self.basis, key, self.sample, self.allowance)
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
        cost = CostMeter(self.sample.embeddings).cost(marked)
        if self.labels is None:
            return cost
        probes = {
            "clean_probe": two_fold_probe(self.sample.embeddings, self.labels),
            "marked_probe": two_fold_probe(marked, self.labels),
        }
        return cost.model_copy(update=probes)


def _sample_of(
    encoder: Encoder, images: ImageSet, progress: Progress
) -> tuple[Sample, dict[str, int]]:
    """Of the distinct images, with their hashes and places. Each photo is decoded once."""
    distinct: dict[str, int] = {}

    def prepared() -> Iterator[Pixels]:
        for place, image in enumerate(images):
            if distinct.setdefault(pixel_hash(image), place) == place:
                yield encoder.spec.preprocessing.prepare(image)
            progress("Embedding", place + 1, len(images))

    parts = [(encoder.embed_prepared(each), thumbnails(each)) for each in in_batches(prepared())]
    return Sample(*map(np.concatenate, zip(*parts, strict=True))), distinct
