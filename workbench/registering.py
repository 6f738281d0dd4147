"""The owner's side of a fingerprint: drafting it before the key exists, and the file it ends in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from arbitrator.wire import IssuedRegistration, Registration
from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.evaluation import linear_probe
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.fitting import fit_basis
from encoderguard.fingerprint.marking import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.strength import Meter, strongest
from encoderguard.fingerprint.terms import COLLECTION, DEFAULT_SLOTS, Allowance, Cost
from encoderguard.images.decoding import pixel_hash
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import in_batches
from encoderguard.progress import Progress
from encoderguard.records import optional
from encoderguard.seeds import derive_seed

_REHEARSAL_KEY = "00" * 32


class RegistrationFile(Registration):
    """With a mark it is a secret: whoever reads it can remove the mark, or forge any slot's."""

    cost: Cost | None = optional()
    mark: Mark | None = optional(repr=False)

    def public_fields(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"mark"})


@dataclass(frozen=True)
class Draft:
    basis: Basis
    sample: Sample
    labels: NDArray[Any] | None
    allowance: Allowance

    @classmethod
    def fit(
        cls, encoder: Encoder, images: ImageSet, allowance: Allowance, seed: int, progress: Progress
    ) -> Self:
        images = images.sample(COLLECTION, seed)
        sample, distinct = _sample_of(encoder, images, progress)
        # With what a thief lacks, or the default seed would tell it the filters.
        private = derive_seed(seed, "basis", encoder.identity, *distinct)
        basis = fit_basis(sample, encoder.spec.preprocessing, private)
        # A key is issued once, so whatever can fail must fail before it is asked for.
        strongest(basis, _REHEARSAL_KEY, sample, allowance, progress)
        return cls(basis, sample, images.select(list(distinct.values())).labels, allowance)

    def mark(
        self,
        key: str,
        encoder_identity: str,
        adapter_identity: str | None = None,
        slots: int = DEFAULT_SLOTS,
    ) -> tuple[Mark, Floats]:
        """The strongest within the allowance, and the sample's answers under it."""
        strength, marked = strongest(self.basis, key, self.sample, self.allowance)
        mark = Mark(
            encoder_identity=encoder_identity,
            adapter_identity=adapter_identity,
            slots=slots,
            key=key,
            strength=strength,
            basis=self.basis,
        )
        return mark, marked

    def cost(self, marked: Floats) -> Cost:
        cost = Meter(self.sample.embeddings).cost(marked)
        if self.labels is None:
            return cost
        probes = {
            "clean_probe": halved_probe(self.sample.embeddings, self.labels),
            "marked_probe": halved_probe(marked, self.labels),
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


def halved_probe(embeddings: Floats, labels: NDArray[Any]) -> float | None:
    """Each half is tested with a probe from the other. None unless both hold two classes."""
    order = np.argsort(labels, kind="stable")
    halves = order[::2], order[1::2]
    if any(len(set(labels[half])) < 2 for half in halves):
        return None
    return float(
        np.mean(
            [
                linear_probe(embeddings[train], labels[train], embeddings[test], labels[test])
                for train, test in (halves, halves[::-1])
            ]
        )
    )


def file_of(issued: IssuedRegistration, draft: Draft | None) -> RegistrationFile:
    fields = {name: value for name, value in issued if name != "key"}
    if not (draft and issued.key and issued.fingerprint):
        return RegistrationFile(**fields)
    mark, marked = draft.mark(
        issued.key, issued.encoder_identity, issued.adapter_identity, issued.fingerprint.slots
    )
    return RegistrationFile(**fields, cost=draft.cost(marked), mark=mark)
