"""Reading suspects' outputs against one registration, as an arbitrator would."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import encoderguard
from arbitrator.schemas import DEFAULT_MAX_QUERIES, now
from encoderguard.arrays import Floats, Indices
from encoderguard.defences.emma.adapter import usable_adapted_embeddings
from encoderguard.embeddings import require_informative
from encoderguard.errors import DataError, EncoderGuardError
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot
from encoderguard.fingerprint.detection.output_files import is_output_file, load_some_outputs
from encoderguard.fingerprint.detection.output_kinds import MIN_ROWS, OutputKind
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.relatedness import seems_related
from encoderguard.fingerprint.detection.significance import find_mark, trace_slots
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.images.preprocessing import in_batches
from encoderguard.progress import as_stage
from encoderguard.run_options import RunOptions
from encoderguard.storage.records import canonical_hash
from service.ledger.holders import Trace
from workbench.operations.check.cache import BLOCK_SIZE, Cache, CachedImages, LazyEncoder
from workbench.operations.check.commitment import (
    MarkedRegistration,
    ShadowPanel,
    committed_adapter,
    require_committed_encoder,
)
from workbench.operations.model_api import ModelApi

logger = logging.getLogger(__name__)

Model = str | Path | ModelApi
"""An ENCODER argument, or an API."""


@dataclass(frozen=True)
class CheckResult:
    """What one look at a suspect found. Its p is not corrected for any other look."""

    registration: MarkedRegistration
    kind: OutputKind
    fingerprint: FingerprintOutcome
    traced: list[TracedSlot]
    """The slots whose marks were found, strongest first. It is empty unless `is_significant`."""
    is_significant: bool
    """Whether p reaches the registration's level."""
    seems_unrelated: bool
    """Whether the outputs seem to be for other images, or in another order."""
    hides_most_classes: bool
    """Whether the outputs are a classifier's labels, or only its top few probabilities."""

    @property
    def log10_p(self) -> float:
        """The logarithm of a bound on the chance that an innocent suspect shows as much."""
        return self.fingerprint.log10_p

    def trace(self) -> Trace:
        """Return what a ledger needs to name the traced slots' accounts."""
        terms, slots = self.registration, [each.slot for each in self.traced]
        return Trace(slots, terms.id, terms.level, terms.created_at, now())


class Checker:
    """A registration and the owner's view of some images, against which suspects are read.

    `encoder` must be the registered model, and `emma` its adapter if it has one. `shadows` are any
    backbones of the shadow panel that have moved. Each image is embedded when it is first needed,
    and kept in memory, or under the folder `cache` for later runs too.
    """

    def __init__(
        self,
        registration: Path,
        *,
        encoder: Model,
        images: str | ImageSet,
        run: RunOptions,
        emma: Path | None = None,
        shadows: Sequence[str | Path] = (),
        cache: Path | None = None,
    ) -> None:
        self._registration, self._run = MarkedRegistration.read(registration), run
        mark, terms = self._registration.mark, self._registration.fingerprint
        if not (mark and terms):
            raise EncoderGuardError(
                f"{registration} has no fingerprint, which is all that a check can look for. "
                "Use `claim` for its other tests."
            )
        self._mark, self._terms, self._adapter = mark, terms, committed_adapter(mark, emma)
        if isinstance(images, str):
            images = load_images(images, skip_unreadable=run.skip_unreadable)
        self.images, store = images, Cache(cache)
        self._cached = CachedImages(images, store, run.progress)
        self._encoder = (
            encoder if isinstance(encoder, ModelApi) else LazyEncoder(encoder, store, run.device)
        )
        require_committed_encoder(mark, self._encoder, store)
        self._panel = ShadowPanel(self._registration, shadows, store, run.device)

    def check(
        self,
        suspect: Model,
        kind: OutputKind = "embeddings",
        max_queries: int = DEFAULT_MAX_QUERIES,
    ) -> CheckResult:
        """Read a file of outputs, an ENCODER, or an API's answers to at most so many images."""
        if not isinstance(suspect, ModelApi) and is_output_file(suspect):
            path, names = Path(suspect).expanduser(), self.images.paths()
            return self.read(*load_some_outputs(path, kind, names, len(self.images)))
        count = self.images_to_show(suspect, kind, max_queries)
        # An API may charge for its answers, so whatever else can fail comes first.
        self._owners_view(np.arange(count), kind)
        return self.read(self._outputs_of(suspect, kind, self.images.select(np.arange(count))))

    def images_to_show(self, suspect: Model, kind: OutputKind, max_queries: int) -> int:
        """Return how many images an ENCODER or an API would be shown, or refuse the check."""
        if kind not in ("embeddings", "scores"):
            raise EncoderGuardError(
                f"--kind is {kind}, which is read only from a .npy, Parquet, CSV or TSV file, and "
                f"{suspect.name if isinstance(suspect, ModelApi) else suspect} is none. "
                f"Save the {kind} in such a file."
            )
        count = len(self.images)
        if isinstance(suspect, ModelApi):
            count = min(count, max_queries)
        if count < MIN_ROWS:
            raise DataError(
                f"A check needs at least {MIN_ROWS} images, and this one would use {count}. "
                "A few thousand give the test its power."
            )
        return count

    def read(self, outputs: SuspectOutputs, positions: Indices | None = None) -> CheckResult:
        """Read a suspect's outputs for the images at `positions`, or else for the first images."""
        positions = np.arange(outputs.images) if positions is None else positions
        sample, backbones = self._owners_view(positions, outputs.kind)
        readings = read_suspect(
            self._mark.basis,
            sample,
            outputs,
            self._terms.readings,
            adapted=usable_adapted_embeddings(self._adapter, sample.embeddings),
            backbones=backbones,
        )
        key, level = self._mark.key, self._registration.level
        outcome = find_mark(readings.common, key, outputs.images, level)
        is_significant = outcome.log10_p <= math.log10(level)
        traced = (
            trace_slots(readings.slot, key, self._terms.slots, level)[0] if is_significant else []
        )
        return CheckResult(
            self._registration,
            outputs.kind,
            outcome,
            traced,
            is_significant,
            seems_unrelated=not (is_significant or seems_related(outputs, sample.embeddings)),
            hides_most_classes=outputs.kind == "scores"
            and float(np.mean(outputs.values == 0)) >= 0.5,
        )

    def _outputs_of(self, suspect: Model, kind: OutputKind, images: ImageSet) -> SuspectOutputs:
        progress, device = as_stage(self._run.progress, "Running the suspect"), self._run.device
        if isinstance(suspect, ModelApi):
            if (suspect.route == "classify") != (kind == "scores"):
                raise EncoderGuardError(f"{suspect.name} does not give {kind}.")
            logger.info(describe_exposure(len(images), suspect))
            rows = suspect.embed(images, progress)
        elif kind == "scores":
            rows = encoderguard.load_classifier(suspect, device=device).classify(images, progress)
        else:
            rows = encoderguard.load_encoder(suspect, device=device).embed(images, progress)
        require_informative(rows, "The suspect")
        return SuspectOutputs(kind, np.asarray(rows))

    def _owners_view(self, positions: Indices, kind: OutputKind) -> tuple[Sample, list[Floats]]:
        """Return the sample and the backbones' embeddings of these images, and of some more.

        The further images fill the cache's last block, and give shadows as many as a claim would.
        """
        panel = [] if kind == "scores" else self._panel.backbones()
        count = max(math.ceil(len(positions) / BLOCK_SIZE) * BLOCK_SIZE, MAX_PROBES if panel else 0)
        further = np.setdiff1d(np.arange(len(self.images)), positions)
        positions = np.concatenate([positions, further])[:count]
        model, basis, rows = self._encoder, self._mark.basis, self._cached.rows
        of_api = f"API {self._mark.encoder_identity}"
        identity = of_api if isinstance(model, ModelApi) else model.identity
        embeddings = rows(positions, identity, model.embed, "Embedding")
        require_informative(embeddings, model.name)
        small = None
        if basis.needs_images:
            identity = f"thumbnails {canonical_hash(basis.preprocessing.model_dump())}"
            small = rows(positions, identity, self._thumbnails_of, "Making thumbnails")
        backbones = [
            rows(positions, each.identity, each.embed, f"Embedding with shadow {number}")
            for number, each in enumerate(panel, 1)
        ]
        return Sample(embeddings, small), backbones

    def _thumbnails_of(self, images: ImageSet) -> Floats:
        batches = in_batches(map(self._mark.basis.preprocessing.prepare, images))
        return np.concatenate(list(map(thumbnails, batches)))


def describe_exposure(count: int, suspect: ModelApi) -> str:
    """Say how many of the owner's images a check sends to a suspect's API."""
    return f"{count:,} of your images will leave this machine for {suspect.name}."
