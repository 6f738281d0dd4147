"""From what `serve` is told to a service that is ready to answer."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from threadpoolctl import ThreadpoolController

from encoderguard.classifiers.classifier import Classifier, load_classifier
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.transition import Transition
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.loader import load_images
from service.engines.engine import Engine
from service.engines.selection import prepare_device, start_engine
from service.ledger.interface import Ledger
from service.lifecycle import Service
from service.settings import EngineSettings, Settings
from service.stages.classifier import ClassifierStage
from service.stages.defences.catalogue import build_defences, on_route
from service.stages.defences.context import DefenceContext


@dataclass(frozen=True)
class Offer:
    """What is served. Without an encoder, the embeddings are the classifier's own."""

    encoder: str | None
    classifier: str | None = None
    mark: Mark | None = None
    adapter: Adapter | None = None
    transition: Transition | None = None
    defences: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.encoder is None and self.classifier is None:
            raise EncoderGuardError("There is nothing to serve. Give --encoder, or --classifier.")
        idle = ["The transition matrix"] * bool(self.transition) + on_route(
            self.defences, "classify"
        )
        if idle and self.classifier is None:
            raise EncoderGuardError(f"{idle[0]} changes a classifier's answers. Add --classifier.")


def load_service(
    offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings
) -> Service:
    """Load an offer's models, assemble their service, and tune this process for serving it."""
    # Nothing keeps the loaded encoders after this call, so their weights are in memory once.
    service = _load_and_assemble(offer, ledger, engine, settings)
    if offer.mark or offer.adapter or offer.defences or offer.classifier:
        # The stages' products are small, and NumPy's idle threads would spin beside the engine.
        ThreadpoolController().select(internal_api="openblas").limit(limits=1)
    if all(each.runtime == "onnx" for each in service.engines):
        torch.set_num_threads(1)  # torch then only resizes images, one in each decoding thread.
    gc.collect()
    gc.freeze()  # Otherwise each full collection would stop every request to walk all of torch.
    return service


def _load_and_assemble(
    offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings
) -> Service:
    calibration = None if engine.calibration is None else load_images(engine.calibration)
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
    on_embeddings = build_defences(on_route(defences, "embeddings"), context)
    classifier_stage = None
    if classifier:
        on_probabilities = build_defences(on_route(defences, "classify"), context)
        shares_encoder = classifier.encoder.identity == encoder.identity
        own_engine = None if shares_encoder else engine_for(classifier.encoder)
        classifier_stage = ClassifierStage(classifier, transition, on_probabilities, own_engine)
    engine = engine_for(encoder)
    return Service(
        encoder, engine, ledger, settings, mark, adapter, on_embeddings, classifier_stage
    )
