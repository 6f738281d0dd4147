"""An assembled service, and what it does apart from requests: start, maintenance, and shutdown."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from encoderguard.api.schemas import ModelCard
from encoderguard.errors import ApiError
from service.alerts.monitor import AlertMonitor
from service.billing import Billing
from service.http.handler import RequestHandler
from service.ledger.errors import LedgerUnavailableError
from service.monitoring.metrics import Metrics
from service.replicas import Replicas
from service.served_model import ServedModel
from service.settings import Settings

logger = logging.getLogger(__name__)

MAX_MAINTENANCE_INTERVAL = 2  # In seconds.


@dataclass(frozen=True)
class Service:
    """The parts of one replica of the service, as `factory.assemble_service` builds them."""

    models: Sequence[ServedModel]
    settings: Settings
    handler: RequestHandler
    billing: Billing
    replicas: Replicas
    metrics: Metrics
    alerts: AlertMonitor

    @property
    def model(self) -> ModelCard:
        """The description of the first model, which a request that names none is for."""
        return self.models[0].card

    @property
    def maintenance_interval(self) -> float:
        """The seconds between renewals of the leases, which is at most a third of a lease."""
        return min(MAX_MAINTENANCE_INTERVAL, self.settings.lease_seconds / 3)

    async def check_ready(self) -> str | None:
        """Raise if the ledger takes no write or no model can answer. Warn of lesser faults."""
        await self.billing.ping()
        upstreams = {model.card.id: model.upstream for model in self.models if model.upstream}
        warnings = [self.replicas.warning]
        for name, upstream in upstreams.items():
            if fault := await upstream.readiness_fault():
                warnings.append(f"The model {name!r} cannot answer: {fault.code}.")
                if len(warnings) > len(self.models):
                    raise ApiError(503, fault.code, "No model's server is ready.")
        return " ".join(filter(None, warnings)) or None

    def record_registrations(self) -> None:
        """Record the served registrations in the ledger. This call waits for the ledger.

        A new account's slot is drawn among those of the last one, so the smallest comes last.
        """
        marks = [model.offer.mark for model in self.models if model.offer.mark]
        for mark in sorted(marks, key=lambda mark: -mark.slots):
            self.billing.record_registration(mark)

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Run maintenance in the background during the block, and then stop the pipelines."""
        stopping = asyncio.Event()
        await self._maintain()
        # Many alerts at once must not delay the renewal of a lease, so each has its own task.
        chores = (self._maintain, self._store_alerts)
        maintenance = asyncio.gather(*(self._repeat_until(stopping, each) for each in chores))
        yield
        stopping.set()
        await maintenance
        self.alerts.log_unstored()
        with suppress(LedgerUnavailableError):
            await self.replicas.withdraw()
        await self.handler.close()
        for model in self.models:
            for pipeline in model.pipelines:
                pipeline.close()

    def begin_draining(self) -> None:
        """Give open requests `drain_seconds` to finish. It must be called on the event loop."""
        logger.info("Stopping. Open requests have %d s to finish.", self.settings.drain_seconds)
        self.handler.give_up_after(self.settings.drain_seconds)

    async def _repeat_until(
        self, stopping: asyncio.Event, chore: Callable[[], Awaitable[None]]
    ) -> None:
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), self.maintenance_interval)
            await chore()

    async def _store_alerts(self) -> None:
        try:
            await asyncio.to_thread(self.alerts.store)
        except LedgerUnavailableError:
            pass  # The ledger has logged the cause.
        except Exception:
            logger.exception("Storing alerts failed, and will be tried again.")

    async def _maintain(self) -> None:
        """Renew this replica's leases, and the ledger's entries for it and its registrations."""
        try:
            await self.billing.maintain_leases()
            await self.replicas.announce()
            await asyncio.to_thread(self.record_registrations)
        except LedgerUnavailableError:
            pass  # The ledger has logged the cause, and /readyz reports it.
        except Exception:
            # If the error ended the maintenance, every long request would lose its lease.
            logger.exception("Renewing leases failed, and will be tried again.")
