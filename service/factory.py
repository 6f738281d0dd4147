"""Loading the models that `serve` is given, and assembling the service from its parts."""

import gc
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import torch
from PIL import Image
from threadpoolctl import ThreadpoolController

from encoderguard.api.schemas import Limits
from encoderguard.classifiers.classifier import load_classifier
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.decoder import MAX_PIXELS
from encoderguard.images.loader import load_images
from encoderguard.storage.records import canonical_hash
from service.alerts.monitor import AlertMonitor
from service.billing import Billing
from service.engines.selection import prepare_device, start_engine
from service.engines.upstream.model import UpstreamModel
from service.http.handler import RequestHandler
from service.ledger.interface import Ledger
from service.lifecycle import Service
from service.model_assembly import LocalModel, SharedParts, assemble_model
from service.model_options import ModelOptions
from service.monitoring.metrics import Metrics
from service.offer import Offer
from service.replicas import Replicas
from service.scheduling.capacity import Capacity, QueueCapacity
from service.scheduling.decoding_threads import DecodingThreads
from service.served_model import ServedModel
from service.settings import EngineSettings, Settings

logger = logging.getLogger(__name__)

_KEPT_IMAGE_BLOCKS = 8  # Each has up to 16 MiB.


def load_service(
    models: Sequence[tuple[ModelOptions, Offer]],
    ledger: Ledger,
    settings: Settings,
    *,
    cache: Path,
    threads: int | None,
) -> Service:
    """Load models, assemble their service, and tune this process for serving it."""
    prepare_device(EngineSettings(device="cpu", threads=threads))
    begun: list[str] = []

    def load_in_turn() -> Iterator[tuple[LocalModel | UpstreamModel, Offer]]:
        """Yield each model, so that nothing keeps its encoder once its engines have started."""
        for options, offer in models:
            begun.append(offer.name)
            yield _load(options, offer, cache, threads), offer

    try:
        service = assemble_service(load_in_turn(), ledger, settings)
    except EncoderGuardError as error:
        if len(models) == 1 or isinstance(error, ApiError):  # An `ApiError` is the ledger's.
            raise
        raise EncoderGuardError(f"The model {begun[-1]!r}: {error}") from error
    # The stages multiply small matrices, and NumPy's idle threads would spin beside the engine.
    ThreadpoolController().select(internal_api="openblas").limit(limits=1)
    pipelines = [each for model in service.models for each in model.image_pipelines.values()]
    if all(pipeline.engine.runtime != "torch" for pipeline in pipelines):
        torch.set_num_threads(1)  # torch then only resizes images or embeds texts, in many threads.
    # Pillow then reuses its memory. Mapping fresh pages takes a fifth of a large photo's time.
    Image.core.set_blocks_max(_KEPT_IMAGE_BLOCKS)  # type: ignore[attr-defined]
    gc.collect()
    gc.freeze()  # Otherwise each full collection would stop every request to walk all of torch.
    return service


def _load(
    options: ModelOptions, offer: Offer, cache: Path, threads: int | None
) -> LocalModel | UpstreamModel:
    if upstream := options.upstream_settings():
        if offer.mark:  # The upstream itself is held to the mark by its answers.
            _require_registered(offer.mark, offer.mark.encoder_identity, offer.adapter)
        return UpstreamModel(upstream, offer.mark)
    if offer.mark and offer.mark.from_api:
        raise EncoderGuardError(
            "The registration is for an API. Serve that with --upstream, or register this encoder."
        )
    engine, calibration, classifier = options.engine_settings(cache, threads), None, None
    if engine.calibration is not None:
        calibration = load_images(engine.calibration, skip_unreadable=engine.skip_unreadable)
    device = prepare_device(engine)
    if options.classifier is not None:
        classifier = load_classifier(options.classifier, device=device)
    if classifier and options.encoder is None:
        encoder = classifier.encoder
    else:
        encoder = load_encoder(options.encoder or "", device=device)
    if offer.mark:
        _require_registered(offer.mark, encoder.identity, offer.adapter)
        # A registration must go on giving the answers that its customers have stored.
        engine = replace(engine, fixed_int8_scales=offer.mark.format_version == 1)
    engine_for = partial(start_engine, settings=engine, calibration=calibration)
    return LocalModel(encoder, engine_for, classifier)


def _require_registered(mark: Mark, encoder_identity: str, adapter: Adapter | None) -> None:
    mark.require_made_for(encoder_identity, adapter.identity if adapter else None)


def assemble_service(
    offered: Iterable[tuple[LocalModel | UpstreamModel, Offer]], ledger: Ledger, settings: Settings
) -> Service:
    """Build the service for loaded models and their offers. The first is customers' default."""
    limits = Limits(
        max_images=settings.max_images,
        max_body_bytes=settings.max_body_bytes,
        max_image_pixels=MAX_PIXELS,
        max_request_pixels=settings.max_request_pixels,
    )
    metrics, threads = Metrics(), DecodingThreads(torch.get_num_threads())
    alerts = AlertMonitor(ledger, metrics)
    shared = SharedParts(ledger, limits, metrics, threads, alerts)
    models = [
        assemble_model(source, offer, shared, is_first=number == 0)
        for number, (source, offer) in enumerate(offered)
    ]
    _warn_of_unmarked_copies(models)
    revisions = [[model.card.id, model.card.revision] for model in models]
    revision = canonical_hash(revisions)[:16] if len(models) > 1 else models[0].card.revision
    replicas, billing = Replicas(ledger, revision), Billing(ledger, settings.lease_seconds)
    queue = QueueCapacity(Capacity(settings.queue_bytes), Capacity(settings.queue_images))
    add_gauge = metrics.add_gauge
    add_gauge("queued_images", "Images in open requests.", lambda: queue.images.in_use)
    add_gauge("queued_bytes", "Bytes of open requests.", lambda: queue.bytes.in_use)
    add_gauge("revisions", "Revisions served on this ledger.", lambda: len(replicas.revisions))
    handler = RequestHandler(models, threads, queue, billing)
    service = Service(models, settings, handler, billing, replicas, metrics, alerts)
    service.record_registrations()
    return service


def _warn_of_unmarked_copies(models: Sequence[ServedModel]) -> None:
    for marked, other in permutations(models, 2):
        if marked.offer.mark and not other.offer.mark and marked.has_encoder_of(other):
            logger.warning(
                f"The model {other.card.id!r} sells the embeddings of {marked.card.id!r} with no "
                "mark, so a copy of them cannot be convicted. Give it the registration too."
            )
