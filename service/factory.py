"""Loading the models that `serve` is given, and assembling the service from its parts."""

import gc
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from threadpoolctl import ThreadpoolController

from encoderguard.api.routes import Route
from encoderguard.api.schemas import Limits, ModelCard
from encoderguard.classifiers.classifier import Classifier, load_classifier
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.transition import Transition
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.decoder import MAX_PIXELS
from encoderguard.images.loader import load_images
from encoderguard.storage.records import canonical_hash
from service.billing import Billing
from service.engines.engine import Engine
from service.engines.selection import prepare_device, start_engine
from service.http.handler import RequestHandler
from service.ledger.interface import Ledger
from service.lifecycle import Service
from service.monitoring.metrics import Metrics
from service.replicas import Replicas
from service.scheduling.batcher import Batcher
from service.scheduling.capacity import Capacity, QueueCapacity
from service.scheduling.pipeline import Pipeline
from service.settings import EngineSettings, Settings
from service.stages.adapter import AdapterStage
from service.stages.classifier import ClassifierStage
from service.stages.defences.catalogue import build_defences, defences_for_route
from service.stages.defences.context import DefenceContext
from service.stages.defences.coverage import CoverageWarning
from service.stages.fingerprint import FingerprintStage
from service.stages.stage import Stage, UnlessExempt


@dataclass(frozen=True)
class Offer:
    """The models that a service sells, by name or path, and the protections on their answers.

    Without an encoder, the embeddings come from the classifier's own encoder.
    """

    encoder: str | None
    classifier: str | None = None
    mark: Mark | None = None
    adapter: Adapter | None = None
    transition: Transition | None = None
    defences: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.encoder is None and self.classifier is None:
            raise EncoderGuardError("There is nothing to serve. Give --encoder, or --classifier.")
        need_classifier = defences_for_route(self.defences, "classify")
        if self.classifier is None and (self.transition or need_classifier):
            first = "The transition matrix" if self.transition else need_classifier[0]
            raise EncoderGuardError(f"{first} changes a classifier's answers. Add --classifier.")


def load_service(
    offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings
) -> Service:
    """Load an offer's models, assemble their service, and tune this process for serving it."""
    # Nothing keeps the loaded encoders after this call, so their weights are in memory once.
    service = _load_and_assemble(offer, ledger, engine, settings)
    if offer.mark or offer.adapter or offer.defences or offer.classifier:
        # The stages multiply small matrices, and NumPy's idle threads would spin beside the engine.
        ThreadpoolController().select(internal_api="openblas").limit(limits=1)
    if all(pipeline.engine.runtime == "onnx" for pipeline in service.pipelines):
        torch.set_num_threads(1)  # torch then only resizes images, one in each decoding thread.
    gc.collect()
    gc.freeze()  # Otherwise each full collection would stop every request to walk all of torch.
    return service


def _load_and_assemble(
    offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings
) -> Service:
    calibration = None
    if engine.calibration is not None:
        calibration = load_images(engine.calibration, skip_unreadable=engine.skip_unreadable)
    device, mark, adapter = prepare_device(engine), offer.mark, offer.adapter
    classifier = None
    if offer.classifier is not None:
        classifier = load_classifier(offer.classifier, device=device)
    if classifier and offer.encoder is None:
        encoder = classifier.encoder
    else:
        encoder = load_encoder(offer.encoder or "", device=device)
    if adapter:
        adapter.require_made_for(encoder.identity)
    if mark:
        mark.require_made_for(encoder.identity, adapter.identity if adapter else None)
    return assemble_service(
        encoder,
        ledger,
        settings,
        partial(start_engine, settings=engine, calibration=calibration),
        classifier=classifier,
        mark=mark,
        adapter=adapter,
        transition=offer.transition,
        defences=offer.defences,
    )


def assemble_service(
    encoder: Encoder,
    ledger: Ledger,
    settings: Settings,
    engine_for: Callable[[Encoder], Engine],
    *,
    classifier: Classifier | None = None,
    mark: Mark | None = None,
    adapter: Adapter | None = None,
    transition: Transition | None = None,
    defences: Sequence[str] = (),
) -> Service:
    """Build the service for models that are already loaded.

    `defences` are written as `serve --defence` takes them. `engine_for` starts an encoder's engine,
    which is slow, so it is called only after the defences have been checked.
    """
    context = DefenceContext(encoder.identity, encoder.spec.dimension, ledger)
    defence_stages = build_defences(defences_for_route(defences, "embeddings"), context)
    early_stages = _adapter_and_fingerprint(adapter, mark)
    stages: dict[Route, list[Stage]] = {
        "embeddings": [*early_stages, *map(UnlessExempt, defence_stages)]
    }
    classifier_engine = None
    if classifier:
        classifier_defences = build_defences(defences_for_route(defences, "classify"), context)
        if classifier.encoder.identity != encoder.identity:
            classifier_engine = engine_for(classifier.encoder)
        stages["classify"] = [
            ClassifierStage(classifier.head, transition, classifier_defences, classifier_engine)
        ]
    engine = engine_for(encoder)

    revision = _revision(encoder, engine, early_stages + stages.get("classify", []), defence_stages)
    model = _model_card(encoder, classifier, settings, revision)
    metrics, replicas = Metrics(), Replicas(ledger, revision)
    billing = Billing(ledger, settings.lease_seconds)
    if mark:
        billing.record_registration(mark)
    queue = QueueCapacity(Capacity(settings.queue_bytes), Capacity(settings.queue_images))
    _add_gauges(metrics, queue, replicas, early_stages + defence_stages)

    # A classifier on the served encoder has no engine of its own. Both routes then get the one
    # pipeline, and so share its batches.
    engines = [engine, classifier_engine] if classifier_engine else [engine]
    cores = torch.get_num_threads()
    pipelines = [Pipeline(Batcher(e, stages, metrics.batches.observe), cores) for e in engines]
    handler = partial(RequestHandler, model=model, queue=queue, billing=billing)
    handlers = [handler("embeddings", encoder.spec.preprocessing, pipelines[0], mark=mark)]
    if classifier:
        handlers.append(handler("classify", classifier.encoder.spec.preprocessing, pipelines[-1]))
    by_route = {each.route: each for each in handlers}
    return Service(model, settings, by_route, pipelines, billing, replicas, metrics)


def _adapter_and_fingerprint(adapter: Adapter | None, mark: Mark | None) -> list[Stage]:
    """Return the stages before the defences. Exempt accounts skip the adapter, not the mark."""
    stages: list[Stage] = []
    if adapter:
        stages.append(UnlessExempt(AdapterStage(adapter, is_marked_next=mark is not None)))
    if mark:
        stages.append(FingerprintStage(mark))
    return stages


def _revision(
    encoder: Encoder, engine: Engine, stages: Sequence[Stage], defences: Sequence[Stage]
) -> str:
    """Hash everything that changes an answer. The hash does not reveal the encoder's identity."""
    identities = {"encoder": encoder.identity, "precision": engine.precision}
    if engine.calibration:
        identities["calibration"] = engine.calibration
    identities |= {stage.name: stage.identity for stage in stages}
    if defence_identities := [defence.identity for defence in defences if defence.identity]:
        identities["defences"] = ",".join(defence_identities)
    return canonical_hash(identities)[:16]


def _model_card(
    encoder: Encoder, classifier: Classifier | None, settings: Settings, revision: str
) -> ModelCard:
    return ModelCard(
        id=settings.model_name,
        created=int(time.time()),
        dimension=encoder.spec.dimension,
        input_size=encoder.spec.preprocessing.input_size,
        limits=Limits(
            max_images=settings.max_images,
            max_body_bytes=settings.max_body_bytes,
            max_image_pixels=MAX_PIXELS,
            max_request_pixels=settings.max_request_pixels,
        ),
        revision=revision,
        classes=list(classifier.head.classes) if classifier else None,
    )


def _add_gauges(
    metrics: Metrics, queue: QueueCapacity, replicas: Replicas, stages: Sequence[Stage]
) -> None:
    add_gauge = metrics.add_gauge
    add_gauge("queued_images", "Images in open requests.", lambda: queue.images.in_use)
    add_gauge("queued_bytes", "Bytes of open requests.", lambda: queue.bytes.in_use)
    add_gauge("revisions", "Revisions served on this ledger.", lambda: len(replicas.revisions))
    for stage in stages:
        if isinstance(stage, FingerprintStage | CoverageWarning):
            stage.add_gauges(metrics)
