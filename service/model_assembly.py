"""Assembling one model's stages, engines and description."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from encoderguard.api.remote_formats import ASSUMED_INPUT_SIZE
from encoderguard.api.routes import Route
from encoderguard.api.schemas import Limits, ModelCard
from encoderguard.classifiers.classifier import Classifier
from encoderguard.defences.emma.adapter import warn_of_spoilt_text_search
from encoderguard.embeddings import has_unit_length
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.trials import trial_images
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.records import canonical_hash
from service.alerts.monitor import AlertMonitor
from service.engines.engine import Engine
from service.engines.interface import BatchEngine
from service.engines.text_engine import TextEngine
from service.engines.upstream.engines import UpstreamImageEngine, UpstreamTextEngine
from service.engines.upstream.model import UpstreamModel
from service.ledger.interface import Ledger
from service.monitoring.metrics import Metrics
from service.offer import Offer
from service.scheduling.batcher import Batcher
from service.scheduling.decoding_threads import DecodingThreads
from service.scheduling.pipeline import Pipeline
from service.served_model import ServedModel
from service.stages.adapter import AdapterStage
from service.stages.classifier import ClassifierStage
from service.stages.defences.catalogue import any_reads_pixels, build_defences, defences_for_route
from service.stages.defences.context import DefenceContext
from service.stages.defences.coverage import CoverageWarning
from service.stages.fingerprint import FingerprintStage
from service.stages.stage import Stage, UnlessExempt

# What the defences see of an upstream's images, where no fingerprint decides that.
_THUMBNAIL = Preprocessing(input_size=32, resize=32, resize_mode="squash")
_TEXT_BATCH_ON_CPU, _TEXT_BATCH_ON_GPU = 4, 64


@dataclass(frozen=True)
class LocalModel:
    """An encoder, and perhaps a classifier, that run in this process."""

    encoder: Encoder
    engine_for: Callable[[Encoder], Engine]
    """Starts an encoder's engine. That is slow, so it is called once the offer is checked."""
    classifier: Classifier | None = None


@dataclass(frozen=True)
class SharedParts:
    """What all the models of a service have in common."""

    ledger: Ledger
    limits: Limits
    metrics: Metrics
    threads: DecodingThreads
    alerts: AlertMonitor


@dataclass(frozen=True)
class _Engines:
    """A model's started engines, and what they tell of it."""

    images: BatchEngine[Any]
    texts: BatchEngine[Any] | None
    identities: Mapping[str, str]
    """Whatever decides the engines' answers, by name."""
    input_size: int
    unit_length: bool
    preprocessing: dict[Route, Preprocessing] = field(default_factory=dict)


def assemble_model(
    source: LocalModel | UpstreamModel, offer: Offer, shared: SharedParts, *, is_first: bool
) -> ServedModel:
    """Check an offer against its model, and start the model's engines."""
    if isinstance(source, LocalModel):
        identity: str | None = source.encoder.identity
        dimension, classifier = source.encoder.spec.dimension, source.classifier
    else:
        identity, dimension, classifier = source.encoder_identity, source.dimension, None
    # One model under two names must not get the same noise, which two strengths would give away.
    scope = "" if is_first else offer.name
    context = DefenceContext(identity, dimension, shared.ledger, scope)
    _check_offer(offer, context, has_classifier=classifier is not None)
    defences = build_defences(defences_for_route(offer.defences, "embeddings"), context)
    fingerprint = FingerprintStage(offer.mark) if offer.mark else None
    early_stages = _adapter_and_fingerprint(offer, fingerprint)
    stages: dict[Route, list[Stage]] = {"embeddings": [*early_stages, *map(UnlessExempt, defences)]}

    def pipeline(engine: BatchEngine[Any], stages: Mapping[Route, list[Stage]]) -> Pipeline[Any]:
        return Pipeline(Batcher(engine, stages, shared.metrics.batches.observe), shared.threads)

    def watched_pipeline(
        engine: BatchEngine[Any], dimension: int, mark: Mark | None
    ) -> Pipeline[Any]:
        watcher = shared.alerts.watch(offer.name, dimension, mark.basis if mark else None)
        return pipeline(engine, {route: [watcher, *stages[route]] for route in stages})

    own_engine = None
    if isinstance(source, LocalModel):
        if classifier:
            on_classes = build_defences(defences_for_route(offer.defences, "classify"), context)
            if classifier.encoder.identity != identity:
                own_engine = source.engine_for(classifier.encoder)
            head = ClassifierStage(classifier.head, offer.transition, on_classes, own_engine)
            stages["classify"] = [head]
            # The head was fitted on the encoder's own embeddings, so no adapter comes before it.
            if fingerprint and not own_engine and _marks_probabilities(offer):
                stages["classify"].insert(0, fingerprint)
        engines = _start_local(source, offer)
    else:
        engines = _start_upstream(source, offer)
    image_pipelines = dict.fromkeys(stages, watched_pipeline(engines.images, dimension, offer.mark))
    if classifier and own_engine:  # The mark's basis describes another encoder's embeddings.
        own_dimension = classifier.encoder.spec.dimension
        image_pipelines["classify"] = watched_pipeline(own_engine, own_dimension, None)
    if engines.texts and offer.adapter:
        warn_of_spoilt_text_search(f"The model {offer.name!r}")
    for stage in early_stages + defences:
        if isinstance(stage, FingerprintStage | CoverageWarning):
            stage.add_gauges(shared.metrics)
    card = ModelCard(
        id=offer.name,
        created=int(time.time()),
        dimension=dimension,
        input_size=engines.input_size,
        limits=shared.limits,
        revision=_revision(engines, early_stages + stages.get("classify", []), defences, scope),
        classes=list(classifier.head.classes) if classifier else None,
        dimensions=sorted({*offer.dimensions, dimension}) if offer.dimensions else None,
        embeds_text=True if engines.texts else None,
    )
    return ServedModel(
        card,
        offer,
        image_pipelines,
        engines.preprocessing,
        pipeline(engines.texts, {"embeddings": []}) if engines.texts else None,
        None if isinstance(source, LocalModel) else source,
        engines.unit_length,
        identity,
        frozenset(route for route in stages if fingerprint in stages[route]),
    )


def _check_offer(offer: Offer, context: DefenceContext, *, has_classifier: bool) -> None:
    """Refuse an offer that was made for another model, or that the model cannot meet."""
    need_classifier = defences_for_route(offer.defences, "classify")
    if not has_classifier and (offer.transition or need_classifier):
        first = "The transition matrix" if offer.transition else need_classifier[0]
        raise EncoderGuardError(f"{first} changes a classifier's answers. Add --classifier.")
    if max(offer.dimensions, default=0) > (dimension := context.dimension):
        raise EncoderGuardError(f"--dimensions cannot be more than the model's {dimension:,}.")
    if adapter := offer.adapter:
        context.require_made_for("The adapter", adapter.encoder_identity, adapter.dimension, "emma")


def _marks_probabilities(offer: Offer) -> bool:
    """Return False for a basis of version 1, whose classifier must keep the answers it has sold."""
    return offer.mark is not None and offer.mark.basis.format_version > 1


def _adapter_and_fingerprint(offer: Offer, fingerprint: Stage | None) -> list[Stage]:
    """Return the stages before the defences. Exempt accounts skip the adapter, not the mark."""
    stages: list[Stage] = []
    if offer.adapter:
        adapter = AdapterStage(offer.adapter, is_marked_next=offer.mark is not None)
        stages.append(UnlessExempt(adapter))
    if fingerprint:
        stages.append(fingerprint)
    return stages


def _start_local(model: LocalModel, offer: Offer) -> _Engines:
    encoder, engine = model.encoder, model.engine_for(model.encoder)
    identities = {"encoder": encoder.identity, "precision": engine.precision}
    if engine.calibration:
        identities["calibration"] = engine.calibration
    if engine.least_jpeg_side:
        identities["least_jpeg_side"] = str(engine.least_jpeg_side)
    texts = None
    if encoder.text_tower:
        encoder.text_tower.check()
        batch_size = _TEXT_BATCH_ON_GPU if encoder.device.type == "cuda" else _TEXT_BATCH_ON_CPU
        texts = TextEngine(encoder.text_tower, engine.workers, batch_size)
    preprocessing: dict[Route, Preprocessing] = {"embeddings": encoder.spec.preprocessing}
    if model.classifier:
        preprocessing["classify"] = model.classifier.encoder.spec.preprocessing
    size = encoder.spec.preprocessing.input_size
    # Only a shortened embedding depends on the length, and finding it out takes a run.
    is_unit = bool(offer.dimensions) and has_unit_length(encoder.embed_prepared(trial_images(size)))
    return _Engines(engine, texts, identities, size, is_unit, preprocessing)


def _start_upstream(model: UpstreamModel, offer: Offer) -> _Engines:
    preprocessing = offer.mark.basis.preprocessing if offer.mark else _THUMBNAIL
    needs_pixels = (offer.mark and offer.mark.basis.needs_images) or any_reads_pixels(
        offer.defences
    )
    images = UpstreamImageEngine(model, preprocessing if needs_pixels else None)
    texts = UpstreamTextEngine(model) if model.embeds_texts else None
    identities = {"upstream": model.identity}
    return _Engines(images, texts, identities, ASSUMED_INPUT_SIZE, model.unit_length)


def _revision(
    engines: _Engines, stages: Sequence[Stage], defences: Sequence[Stage], scope: str
) -> str:
    """Hash everything that changes an answer. The hash does not reveal the encoder's identity."""
    identities = {**engines.identities, **{stage.name: stage.identity for stage in stages}}
    if defence_identities := [defence.identity for defence in defences if defence.identity]:
        identities["defences"] = ",".join(defence_identities)
    # Two upstreams may share an identity, and one's answer is no free repeat of the other's.
    if scope:
        identities["scope"] = scope
    return canonical_hash(identities)[:16]
