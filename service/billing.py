"""The ledger as the event loop uses it: calls in threads, and leases kept alive."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from encoderguard.errors import ApiError
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import Account, Lease, Ledger, Receipt
from service.scheduling.fair_queue import FairQueue

Result = TypeVar("Result")

_THREADS = 8
_MAX_UNRELEASED = 100_000


class Billing:
    def __init__(self, ledger: Ledger, lease_seconds: float) -> None:
        self._ledger = ledger
        self._lease_seconds = lease_seconds
        self._threads = ThreadPoolExecutor(_THREADS, "ledger")
        self._turns = FairQueue(_THREADS // 2)
        self._failed_at = 0.0
        self._open: set[Lease] = set()
        self._unreleased: deque[Lease] = deque(maxlen=_MAX_UNRELEASED)

    async def authenticate(self, key: str) -> Account | None:
        if self._ledger.reads_at_once:
            return self._ledger.authenticate(key)
        return await self._call(key, lambda: self._ledger.authenticate(key))

    async def ping(self) -> None:
        await self._call(None, self._ledger.ping)

    @asynccontextmanager
    async def charging(
        self, slot: int, images: int, receipt: Receipt | None
    ) -> AsyncIterator[None]:
        """The images are reserved inside, and charged on leaving unless anything went wrong."""
        lease = Lease(slot, images, self._lease_seconds, receipt)
        try:
            await self._call(slot, lambda: self._ledger.reserve(lease))
            self._open.add(lease)
            yield
            await self._call(slot, lambda: self._ledger.commit(lease))
        except (LedgerUnavailableError, asyncio.CancelledError):
            self._unreleased.append(lease)
            raise
        except Exception as error:
            if lease in self._open or not isinstance(error, ApiError):
                await self._release(lease)
            raise
        finally:
            self._open.discard(lease)

    async def _release(self, lease: Lease) -> None:
        """Before the refusal is sent, or the caller's next request could find it still held."""
        try:
            await self._call(lease.slot, lambda: self._ledger.release(lease))
        except LedgerUnavailableError:
            self._unreleased.append(lease)

    async def tend_leases(self) -> None:
        """Renew the open ones, and release those that the ledger was not there to release."""
        if leases := list(self._open):
            await asyncio.to_thread(self._ledger.renew, leases)
        while self._unreleased:
            await asyncio.to_thread(self._ledger.release, self._unreleased[0])
            self._unreleased.popleft()

    async def _call(self, party: Hashable, call: Callable[[], Result]) -> Result:
        queued_at = time.monotonic()

        def attempt() -> Result:
            # A ledger that hangs would otherwise make each waiting call time out in its turn.
            if self._failed_at > queued_at:
                raise LedgerUnavailableError
            try:
                return call()
            except LedgerUnavailableError:
                self._failed_at = time.monotonic()
                raise

        async with self._turns.take(party):
            return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)
