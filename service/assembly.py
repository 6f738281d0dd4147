"""The service's parts, put together, started and stopped."""

import asyncio
import gc
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Self

import torch
from threadpoolctl import ThreadpoolController

from encoderguard.api.wire import Limits, ModelCard
from encoderguard.emma.adapter import Adapter
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loading import load_encoder
from encoderguard.fingerprint.marking import Mark
from encoderguard.images.decoding import MAX_PIXELS
from encoderguard.images.loading import load_images
from encoderguard.records import canonical_hash
from service.adapting import Adapting
from service.admission import Room
from service.answering import Answerer, Queue
from service.batcher import Batcher
from service.billing import Billing
from service.defences.choosing import build_defences
from service.defences.context import Context
from service.defences.coverage import CoverageWarning
from service.engines.choosing import prepare_device, start_engine
from service.engines.engine import Engine
from service.fingerprinting import Fingerprinting
from service.ledger.interface import Ledger
from service.ledger.refusals import LedgerUnavailableError
from service.metrics import Metrics
from service.pipeline import Pipeline
from service.replicas import Replicas
from service.settings import EngineSettings, Settings
from service.stages import SparingExempt, Stage

logger = logging.getLogger(__name__)

_MAX_SECONDS_BETWEEN_CHORES = 2


class Service:
    def __init__(
        self,
        encoder: Encoder,
        engine: Engine,
        ledger: Ledger,
        settings: Settings,
        mark: Mark | None = None,
        adapter: Adapter | None = None,
        defences: Sequence[Stage] = (),
    ) -> None:
        fingerprinting = Fingerprinting(mark) if mark else None
        first: list[Stage] = []
        if adapter:
            first.append(SparingExempt(Adapting(adapter, is_marked_next=mark is not None)))
        if fingerprinting:
            first.append(fingerprinting)
        stages = [*first, *map(SparingExempt, defences)]
        self.engine = engine
        self.model = _describe(encoder, engine, first, defences, settings)
        self.preprocessing = encoder.spec.preprocessing
        self.metrics = Metrics()
        self.billing = Billing(ledger, settings.lease_seconds)
        self._settings = settings
        self._replicas = Replicas(ledger, self.model.revision)
        batcher = Batcher(engine, stages, self.metrics.batches.observe)
        self._pipeline = Pipeline(engine, batcher, torch.get_num_threads())
        queue = Queue(Room(settings.queue_bytes), Room(settings.queue_images))
        self.answerer = Answerer(self.model, queue, self._pipeline, self.billing)
        self.metrics.watch("queued_images", "Images in open requests.", lambda: queue.images.taken)
        self.metrics.watch("queued_bytes", "Bytes of open requests.", lambda: queue.bytes.taken)
        self.metrics.watch(
            "revisions", "Revisions served on this ledger.", lambda: len(self._replicas.revisions)
        )
        if fingerprinting:
            self.metrics.watch(
                "untraceable_accounts",
                "Accounts served whose slots are beyond the registration's.",
                lambda: len(fingerprinting.untraceable),
            )
        for defence in defences:
            if isinstance(defence, CoverageWarning):
                defence.show_in(self.metrics)

    @classmethod
    def load(
        cls,
        encoder: str,
        ledger: Ledger,
        engine: EngineSettings,
        settings: Settings,
        mark: Mark | None = None,
        adapter: Adapter | None = None,
        defences: Sequence[str] = (),
    ) -> Self:
        """Nothing keeps the encoder afterwards, so its weights are in memory once."""
        calibration = None if engine.calibration is None else load_images(engine.calibration)
        loaded = load_encoder(encoder, device=prepare_device(engine))
        if adapter:
            adapter.require_made_for(loaded.identity)
        if mark:
            mark.require_made_for(loaded.identity, adapter.identity if adapter else None)
        stages = build_defences(defences, Context(loaded.identity, loaded.spec.dimension, ledger))
        started = start_engine(loaded, engine, calibration)
        service = cls(loaded, started, ledger, settings, mark, adapter, stages)
        if mark or adapter or stages:
            # Their products are small, and NumPy's idle threads would spin beside the engine.
            ThreadpoolController().select(internal_api="openblas").limit(limits=1)
        if service.engine.runtime == "onnx":
            torch.set_num_threads(1)  # What is left for it runs in the decoders, an image to each.
        del loaded
        gc.collect()
        gc.freeze()  # Or each full collection would stop every request to walk all of torch.
        return service

    async def check_ready(self) -> str | None:
        await self.billing.ping()
        return self._replicas.warning

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        stopping = asyncio.Event()
        await self._do_chores()
        chores = asyncio.create_task(self._keep_doing_chores(stopping))
        yield
        stopping.set()
        await chores
        with suppress(LedgerUnavailableError):
            await self._replicas.withdraw()
        self._pipeline.close()

    def begin_draining(self) -> None:
        logger.info("Stopping. Open requests have %d s to finish.", self._settings.drain_seconds)
        self.answerer.give_up_after(self._settings.drain_seconds)

    async def _keep_doing_chores(self, stopping: asyncio.Event) -> None:
        interval = min(_MAX_SECONDS_BETWEEN_CHORES, self._settings.lease_seconds / 3)
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), interval)
            await self._do_chores()

    async def _do_chores(self) -> None:
        try:
            await self.billing.tend_leases()
            await self._replicas.announce()
        except LedgerUnavailableError:
            pass  # Requests and /readyz report it.
        except Exception:
            # Were the chores to end, every long request would lose its lease.
            logger.exception("Renewing leases failed, and will be tried again.")


def _describe(
    encoder: Encoder,
    engine: Engine,
    stages: list[Stage],
    defences: Sequence[Stage],
    settings: Settings,
) -> ModelCard:
    # Whatever changes an answer belongs here. The hash does not give the identity away.
    decisive = {"encoder": encoder.identity, "precision": engine.precision}
    if engine.calibration:
        decisive["calibration"] = engine.calibration
    decisive |= {stage.name: stage.identity for stage in stages}
    if changing := [defence.identity for defence in defences if defence.identity]:
        decisive["defences"] = ",".join(changing)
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
        revision=canonical_hash(decisive)[:16],
    )
