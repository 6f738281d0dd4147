"""An assembled service, and what it does apart from requests: start, maintenance, and shutdown."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ModelCard
from service.billing import Billing
from service.engines.engine import Engine
from service.http.handler import RequestHandler
from service.ledger.errors import LedgerUnavailableError
from service.monitoring.metrics import Metrics
from service.replicas import Replicas
from service.scheduling.pipeline import Pipeline
from service.settings import Settings

logger = logging.getLogger(__name__)

MAX_MAINTENANCE_INTERVAL = 2  # In seconds.


@dataclass(frozen=True)
class Service:
    """The parts of one replica of the service, as `factory.assemble_service` builds them."""

    model: ModelCard
    settings: Settings
    handlers: Mapping[Route, RequestHandler]
    pipelines: Sequence[Pipeline]
    """The served encoder's pipeline, and then the classifier's if that has another encoder."""
    billing: Billing
    replicas: Replicas
    metrics: Metrics

    @property
    def engine(self) -> Engine:
        """The engine that runs the served encoder."""
        return self.pipelines[0].engine

    @property
    def maintenance_interval(self) -> float:
        """The seconds between renewals of the leases, which is at most a third of a lease."""
        return min(MAX_MAINTENANCE_INTERVAL, self.settings.lease_seconds / 3)

    async def check_ready(self) -> str | None:
        """Raise if the ledger takes no write, and warn if replicas' revisions differ."""
        await self.billing.ping()
        return self.replicas.warning

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Run maintenance in the background during the block, and then stop the pipelines."""
        stopping = asyncio.Event()
        await self._maintain()
        maintenance = asyncio.create_task(self._maintain_until(stopping))
        yield
        stopping.set()
        await maintenance
        with suppress(LedgerUnavailableError):
            await self.replicas.withdraw()
        for pipeline in self.pipelines:
            pipeline.close()

    def begin_draining(self) -> None:
        """Give open requests `drain_seconds` to finish. It must be called on the event loop."""
        logger.info("Stopping. Open requests have %d s to finish.", self.settings.drain_seconds)
        for handler in self.handlers.values():
            handler.give_up_after(self.settings.drain_seconds)

    async def _maintain_until(self, stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), self.maintenance_interval)
            await self._maintain()

    async def _maintain(self) -> None:
        """Renew this replica's leases, and the ledger's entries for it and its registration."""
        try:
            await self.billing.maintain_leases()
            await self.replicas.announce()
            if mark := self.handlers["embeddings"].mark:
                await asyncio.to_thread(self.billing.record_registration, mark)
        except LedgerUnavailableError:
            pass  # The ledger has logged the cause, and /readyz reports it.
        except Exception:
            # If the error ended the maintenance, every long request would lose its lease.
            logger.exception("Renewing leases failed, and will be tried again.")
