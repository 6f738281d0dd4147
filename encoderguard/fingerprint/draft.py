"""The owner's side of a fingerprint: a basis before the key exists, and a mark once it does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.identifying_answers import identifying_images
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
from encoderguard.images.preprocessing import Preprocessing, in_batches
from encoderguard.progress import Progress, as_stage, silent
from encoderguard.seeds import derive_seed

_TRIAL_KEY = "00" * 32
# An API's own preprocessing is unknown. This one makes a thumbnail of the whole image in one step.
_API_PREPROCESSING = Preprocessing(
    input_size=32, resize=32, resize_mode="squash", interpolation="bilinear"
)


class ApiModel(Protocol):
    """A model behind an API, which is known only by its answers."""

    def embed(self, images: ImageSet | Pixels, progress: Progress = silent) -> Floats:
        """Return the N×d answers to N images."""


@dataclass(frozen=True)
class FingerprintDraft:
    """A fingerprint that lacks only its key, with the sample that will set its strength."""

    basis: Basis
    sample: Sample
    labels: NDArray[Any] | None
    """The labels of the sample's images, if they have any."""
    limits: QualityLimits
    hashes: list[str]
    """The pixel hashes of the sample's images, in order."""
    encoder_identity: str | None
    """The identity of the encoder's weights, or None for an API."""
    identifying_answers: Floats
    """The model's answers to `identifying_images`, 3×d."""
    texts: Floats | None
    """The Q×d embeddings of any text queries, whose results the mark must keep too."""

    @classmethod
    def fit(
        cls,
        model: Encoder | ApiModel,
        images: ImageSet,
        limits: QualityLimits,
        seed: int,
        progress: Progress,
        texts: Floats | None = None,
        *,
        embedding_only: bool = False,
    ) -> Self:
        """Fit a basis on up to 5,000 images, and check that a mark can keep within the limits.

        With `embedding_only`, the mark has no pixel features, and so needs no image.
        """
        images = images.sample(COLLECTION_SIZE, seed)
        distinct: dict[str, int] = {}
        if isinstance(model, Encoder):
            identity, preprocessing = model.identity, model.spec.preprocessing
            sample = _sample_by_encoder(model, images, distinct, progress)
        else:
            identity, preprocessing = None, _API_PREPROCESSING
            sample = _sample_by_api(model, images, distinct, progress)
        # The images' hashes keep this seed secret. A thief could guess `seed`, and so the filters.
        basis_seed = derive_seed(seed, "basis", identity or "api", *distinct)
        basis = fit_basis(sample, preprocessing, basis_seed, embedding_only=embedding_only)
        # A key is issued once, so whatever can fail must fail before it is asked for.
        strongest_mark(basis, _TRIAL_KEY, sample, limits, progress, texts=texts)
        return cls(
            basis=basis,
            sample=sample,
            labels=images.select(list(distinct.values())).labels,
            limits=limits,
            hashes=list(distinct),
            encoder_identity=identity,
            identifying_answers=np.array(model.embed(identifying_images())),
            texts=texts,
        )

    def mark(
        self,
        key: str,
        encoder_identity: str,
        adapter_identity: str | None = None,
        slots: int = DEFAULT_SLOTS,
    ) -> tuple[Mark, Floats]:
        """Return the strongest mark within the limits, and the sample's N×d marked answers."""
        strength, marked = strongest_mark(
            self.basis, key, self.sample, self.limits, texts=self.texts
        )
        mark = Mark(
            format_version=1 + self.basis.format_version,
            encoder_identity=encoder_identity,
            adapter_identity=adapter_identity,
            identifying_answers=self.identifying_answers,
            from_api=True if self.encoder_identity is None else None,
            slots=slots,
            key=key,
            strength=strength,
            basis=self.basis,
        )
        return mark, marked

    def cost(self, marked: Floats) -> MarkCost:
        """Measure what customers lose, given the sample's N×d marked answers."""
        cost = CostMeter(self.sample.embeddings, self.texts).cost(marked)
        if self.labels is None:
            return cost
        accuracies = {
            "clean_probe": two_fold_probe(self.sample.embeddings, self.labels),
            "marked_probe": two_fold_probe(marked, self.labels),
        }
        return cost.model_copy(update=accuracies)


def _distinct_batches(
    images: ImageSet, preprocessing: Preprocessing, distinct: dict[str, int], progress: Progress
) -> Iterator[Pixels]:
    """Yield the distinct images in prepared batches, and put each one's index in `distinct`.

    Hashes and pixels are taken in one pass, so each image is decoded once.
    """

    def prepared() -> Iterator[Pixels]:
        for index, image in enumerate(images):
            if distinct.setdefault(pixel_hash(image), index) == index:
                yield preprocessing.prepare(image)
            progress("Reading images", index + 1, len(images))

    return in_batches(prepared())


def _sample_by_encoder(
    encoder: Encoder, images: ImageSet, distinct: dict[str, int], progress: Progress
) -> Sample:
    embedding = as_stage(progress, "Embedding")
    batches = _distinct_batches(images, encoder.spec.preprocessing, distinct, embedding)
    parts = [(encoder.embed_prepared(each), thumbnails(each)) for each in batches]
    return Sample(*map(np.concatenate, zip(*parts, strict=True)))


def _sample_by_api(
    api: ApiModel, images: ImageSet, distinct: dict[str, int], progress: Progress
) -> Sample:
    batches = _distinct_batches(images, _API_PREPROCESSING, distinct, progress)
    small = np.concatenate([thumbnails(each) for each in batches])
    return Sample(api.embed(images.select(list(distinct.values())), progress), small)
