"""Taking turns at something scarce, so that nobody's backlog stands in another's way."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Line:
    in_use: int = 0
    waiting: OrderedDict[asyncio.Future[None], int] = field(default_factory=OrderedDict)


class FairQueue:
    """A weighted semaphore for each party, which exists only while the party uses it."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._lines: dict[Hashable, _Line] = {}

    @asynccontextmanager
    async def take(self, party: Hashable, amount: int = 1) -> AsyncIterator[None]:
        amount = min(amount, self._allowance)
        line = self._lines.get(party) or self._lines.setdefault(party, _Line())
        turn = asyncio.get_running_loop().create_future()
        line.waiting[turn] = amount
        try:
            self._admit(line)
            await turn
            yield
        finally:
            if line.waiting.pop(turn, None) is None:
                line.in_use -= amount
            self._admit(line)
            if not line.in_use and not line.waiting:
                del self._lines[party]

    def _admit(self, line: _Line) -> None:
        while line.waiting and line.in_use + next(iter(line.waiting.values())) <= self._allowance:
            turn, amount = line.waiting.popitem(last=False)
            line.in_use += amount
            if not turn.cancelled():
                turn.set_result(None)
