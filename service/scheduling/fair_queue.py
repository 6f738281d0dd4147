"""Limiting each caller's use of a shared resource, so that its backlog delays nobody else."""

import asyncio
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Semaphore:
    """The amount that one caller is using, and the amounts that it waits for, oldest first."""

    in_use: int = 0
    waiting: OrderedDict[asyncio.Future[None], int] = field(default_factory=OrderedDict)


class FairQueue:
    """A weighted semaphore of size `allowance` for each caller, kept only while it is in use."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._semaphores: defaultdict[Hashable, _Semaphore] = defaultdict(_Semaphore)

    @asynccontextmanager
    async def take(self, caller: Hashable, amount: int = 1) -> AsyncIterator[None]:
        """Wait for `amount` of a caller's allowance, and hold it during the block.

        An amount that is larger than the allowance takes all of it.
        """
        amount = min(amount, self._allowance)
        semaphore = self._semaphores[caller]
        admitted = asyncio.get_running_loop().create_future()
        semaphore.waiting[admitted] = amount
        try:
            self._admit(semaphore)
            await admitted
            yield
        finally:
            if semaphore.waiting.pop(admitted, None) is None:  # It was admitted.
                semaphore.in_use -= amount
            self._admit(semaphore)
            if not semaphore.in_use and not semaphore.waiting:
                del self._semaphores[caller]

    def _admit(self, semaphore: _Semaphore) -> None:
        """Wake a caller's waiters in order, for as long as the next one fits its allowance."""
        waiting = semaphore.waiting
        while waiting and semaphore.in_use + next(iter(waiting.values())) <= self._allowance:
            admitted, amount = waiting.popitem(last=False)
            semaphore.in_use += amount
            if not admitted.cancelled():
                admitted.set_result(None)
