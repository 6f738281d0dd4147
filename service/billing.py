"""Charging for requests from the event loop, which must never wait for the ledger itself."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

from encoderguard.api.schemas import Usage, UsageDay
from encoderguard.errors import ApiError, EncoderGuardError
from encoderguard.fingerprint.mark import Mark
from service.ledger.account import Account
from service.ledger.errors import LedgerUnavailableError
from service.ledger.interface import Ledger
from service.ledger.leases import Lease, Receipt
from service.ledger.period import Period
from service.ledger.rows import ServedRegistration
from service.ledger.usage import usage_by_account
from service.scheduling.fair_queue import FairQueue

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_THREADS = 8
_MAX_UNRELEASED_LEASES = 100_000
_MAX_PING_SECONDS = 5


class Billing:
    """Calls the ledger from a pool of threads, and keeps the leases of open requests alive.

    One account can occupy at most half of the threads.
    """

    def __init__(self, ledger: Ledger, lease_seconds: float) -> None:
        self.ledger = ledger
        self._lease_seconds = lease_seconds
        self._threads = ThreadPoolExecutor(_THREADS, "ledger")
        self._thread_shares = FairQueue(_THREADS // 2)
        self._last_failure_time = 0.0
        self._open_leases: set[Lease] = set()
        self._unreleased_leases: deque[Lease] = deque(maxlen=_MAX_UNRELEASED_LEASES)
        self._full_registrations: set[str] = set()
        self._ping: asyncio.Task[None] | None = None

    async def authenticate(self, key: str) -> Account | None:
        """Return the account that has this API key, or None if the key is unknown or revoked."""
        if self.ledger.has_nonblocking_reads:
            return self.ledger.authenticate(key)
        return await self._call_ledger(key, lambda: self.ledger.authenticate(key))

    async def ping(self) -> None:
        """Raise `LedgerUnavailableError` unless the ledger takes a write within a few seconds."""
        # Anyone may call /readyz, so callers share one write, and a flood cannot delay charges.
        if self._ping is None or self._ping.done():
            self._ping = asyncio.create_task(self._call_ledger(None, self.ledger.ping))
        try:
            await asyncio.wait_for(asyncio.shield(self._ping), _MAX_PING_SECONDS)
        except TimeoutError:
            logger.error("The ledger took no write for %d s. It may be locked.", _MAX_PING_SECONDS)
            raise LedgerUnavailableError from None

    async def report_usage(self, account: Account, start: str | None, end: str | None) -> Usage:
        """Return an account's limits and totals, and its usage on the days between two dates."""
        try:
            read = partial(usage_by_account, self.ledger, Period.parse(start, end), account)
        except EncoderGuardError as error:
            raise ApiError(400, "invalid_request", str(error)) from error
        rows = await self._call_ledger(account.slot, read)
        return Usage(
            budget=account.budget,
            used=account.used,
            remaining=account.remaining,
            monthly=account.monthly,
            used_this_month=account.used_this_month,
            days=[UsageDay(date=row.date, model=row.model, used=row.used) for row in rows],
        )

    def record_registration(self, mark: Mark) -> None:
        """Record that the mark's registration is being served. This call waits for the ledger."""
        served = ServedRegistration(mark.registration, mark.slots, time.time())
        self.ledger.record_registration(served)

    async def make_traceable(self, account: Account, mark: Mark) -> Account:
        """Return the account with a slot among the mark's, which it is given if one is free."""
        is_traceable = account.slot_below(mark.slots) is not None
        if is_traceable or mark.registration in self._full_registrations:
            return account
        give_slot = partial(self.ledger.give_slot_below, account, mark.slots)
        account = await self._call_ledger(account.slot, give_slot)
        if account.slot_below(mark.slots) is None:
            self._full_registrations.add(mark.registration)
        return account

    @asynccontextmanager
    async def charge(
        self, slot: int, images: int, receipt: Receipt | None, model: str, registration: str
    ) -> AsyncIterator[None]:
        """Reserve images from an account's budget for a block, and charge them if it succeeds."""
        lease = Lease(slot, images, self._lease_seconds, receipt, model, registration)
        try:
            await self._call_ledger(slot, lambda: self.ledger.reserve(lease))
            self._open_leases.add(lease)
            yield
            await self._call_ledger(slot, lambda: self.ledger.commit(lease))
        except (LedgerUnavailableError, asyncio.CancelledError):
            self._unreleased_leases.append(lease)
            raise
        except Exception as error:
            # The release comes before the error is sent, or the caller's next request could find
            # the images still reserved. A reservation that the ledger refused needs no release.
            if lease in self._open_leases or not isinstance(error, ApiError):
                await self._release(lease)
            raise
        finally:
            self._open_leases.discard(lease)

    async def maintain_leases(self) -> None:
        """Renew the leases of open requests, and release those that could not be released yet."""
        if leases := list(self._open_leases):
            await asyncio.to_thread(self.ledger.renew, leases)
        while self._unreleased_leases:
            await asyncio.to_thread(self.ledger.release, self._unreleased_leases[0])
            self._unreleased_leases.popleft()

    async def _release(self, lease: Lease) -> None:
        try:
            await self._call_ledger(lease.slot, lambda: self.ledger.release(lease))
        except LedgerUnavailableError:
            self._unreleased_leases.append(lease)

    async def _call_ledger(self, caller: Hashable, call: Callable[[], Result]) -> Result:
        """Run a call to the ledger in a thread, within the caller's share of the threads."""
        queued_at = time.monotonic()

        def attempt() -> Result:
            # Fail at once if the ledger failed while this call was queued. A ledger that hangs
            # would otherwise make the queued calls time out one after another.
            if self._last_failure_time > queued_at:
                raise LedgerUnavailableError
            try:
                return call()
            except LedgerUnavailableError:
                self._last_failure_time = time.monotonic()
                raise

        async with self._thread_shares.take(caller):
            return await asyncio.get_running_loop().run_in_executor(self._threads, attempt)
