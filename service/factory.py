"""From what `serve` is told to a service that is ready to answer."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from threadpoolctl import ThreadpoolController

from encoderguard.classifiers.classifier import load_classifier
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.transition import Transition
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.loader import load_images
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


def start_service(
    offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings
) -> Service:
    """Nothing keeps the encoders afterwards, so their weights are in memory once."""
    service = _assemble(offer, ledger, engine, settings)
    if offer.mark or offer.adapter or offer.defences or offer.classifier:
        # Their products are small, and NumPy's idle threads would spin beside the engine.
        ThreadpoolController().select(internal_api="openblas").limit(limits=1)
    if all(each.runtime == "onnx" for each in service.engines):
        torch.set_num_threads(1)  # What is left for it runs in the decoders, an image to each.
    gc.collect()
    gc.freeze()  # Or each full collection would stop every request to walk all of torch.
    return service


def _assemble(offer: Offer, ledger: Ledger, engine: EngineSettings, settings: Settings) -> Service:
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
    context = DefenceContext(encoder.identity, encoder.spec.dimension, ledger)
    defences = build_defences(on_route(offer.defences, "embeddings"), context)
    classifying = None
    if classifier:
        own = build_defences(on_route(offer.defences, "classify"), context)
        is_shared = classifier.encoder.identity == encoder.identity
        second = None if is_shared else start_engine(classifier.encoder, engine, calibration)
        classifying = ClassifierStage(classifier, offer.transition, own, second)
    started = start_engine(encoder, engine, calibration)
    return Service(encoder, started, ledger, settings, mark, adapter, defences, classifying)
