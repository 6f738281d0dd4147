"""The service's parts, put together, started and stopped."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import cycle

import torch

from encoderguard.api.routes import Route
from encoderguard.api.schemas import Limits, ModelCard
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.encoder import Encoder
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.decoder import MAX_PIXELS
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.storage.records import canonical_hash
from service.billing import Billing
from service.engines.engine import Engine
from service.http.handler import Queue, RequestHandler
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import Ledger
from service.monitoring.metrics import Metrics
from service.replicas import Replicas
from service.scheduling.batcher import Batcher
from service.scheduling.capacity import Capacity
from service.scheduling.pipeline import Pipeline
from service.settings import Settings
from service.stages.adapter import AdapterStage
from service.stages.classifier import ClassifierStage
from service.stages.defences.coverage import CoverageWarning
from service.stages.fingerprint import FingerprintStage
from service.stages.stage import Stage, UnlessExempt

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
        classifying: ClassifierStage | None = None,
    ) -> None:
        fingerprinting = FingerprintStage(mark) if mark else None
        first: list[Stage] = []
        if adapter:
            first.append(UnlessExempt(AdapterStage(adapter, is_marked_next=mark is not None)))
        if fingerprinting:
            first.append(fingerprinting)
        stages: dict[Route, list[Stage]] = {"embeddings": [*first, *map(UnlessExempt, defences)]}
        self.preprocessing: dict[Route, Preprocessing] = {"embeddings": encoder.spec.preprocessing}
        self.engine, self.engines = engine, [engine]
        if classifying:
            stages["classify"] = [classifying]
            self.engines += [classifying.engine] if classifying.engine else []
            self.preprocessing["classify"] = classifying.preprocessing
        self.model = _describe(encoder, engine, first, defences, classifying, settings)
        self.metrics = Metrics()
        self.billing = Billing(ledger, settings.lease_seconds)
        self._settings = settings
        self._replicas = Replicas(ledger, self.model.revision)
        self._pipelines = [
            Pipeline(
                each, Batcher(each, stages, self.metrics.batches.observe), torch.get_num_threads()
            )
            for each in self.engines
        ]
        queue = Queue(Capacity(settings.queue_bytes), Capacity(settings.queue_images))
        # With one pipeline both routes get it, and so share its batches.
        self.answerers = {
            route: RequestHandler(route, self.model, queue, pipeline, self.billing)
            for route, pipeline in zip(stages, cycle(self._pipelines))
        }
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
        for pipeline in self._pipelines:
            pipeline.close()

    def begin_draining(self) -> None:
        logger.info("Stopping. Open requests have %d s to finish.", self._settings.drain_seconds)
        for answerer in self.answerers.values():
            answerer.give_up_after(self._settings.drain_seconds)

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
    classifying: ClassifierStage | None,
    settings: Settings,
) -> ModelCard:
    # Whatever changes an answer belongs here. The hash does not give the identity away.
    decisive = {"encoder": encoder.identity, "precision": engine.precision}
    if engine.calibration:
        decisive["calibration"] = engine.calibration
    decisive |= {stage.name: stage.identity for stage in stages}
    if changing := [defence.identity for defence in defences if defence.identity]:
        decisive["defences"] = ",".join(changing)
    if classifying:
        decisive[classifying.name] = classifying.identity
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
        classes=list(classifying.classes) if classifying else None,
    )
