"""Turning a request's undecoded inputs into answers, with no heavy work on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.images.decoder import MAX_PIXELS
from service.engines.interface import BatchEngine, Inputs
from service.ledger.account import Account
from service.scheduling.batcher import Batcher
from service.scheduling.decoding_threads import DecodingThreads
from service.scheduling.fair_queue import FairQueue

Items = TypeVar("Items")

_MAX_PART_PIXELS = 1 << 18  # Small images are decoded together, and photos one to a thread.


@dataclass(frozen=True)
class Work(Generic[Items]):
    """A request's images or its texts, which have been checked against the limits."""

    select: Callable[[slice], Items]
    """A function that returns some of the inputs, undecoded."""
    sizes: Sequence[int]
    """Each image's height times its width, or each text's length."""
    prepared: Pixels | None = None
    """The images as N×S×S×3, if they came at the encoder's input size S and need no decoding."""


class Pipeline(Generic[Items]):
    """Splits a request into parts, decodes them in threads, and hands them to one batcher."""

    def __init__(self, batcher: Batcher, threads: DecodingThreads) -> None:
        self._batcher, self._threads = batcher, threads
        self.engine: BatchEngine[Items] = batcher.engine
        # Decoding runs just far enough ahead to keep the engine fed, since its output is large.
        self._max_ahead = 2 * (batcher.max_running_inputs + self.engine.batch_size) + threads.cores
        self._in_flight = FairQueue(self._max_ahead)

    def close(self) -> None:
        """Stop the batcher."""
        self._batcher.close()

    async def answer(self, account: Account, route: Route, work: Work[Items]) -> Floats:
        """Return the N×d answers to N inputs. If several are bad, the first is reported."""
        parts = list(self._split(work.sizes, work.prepared is not None))
        answer_part = partial(self._answer_part, account, route, work)
        if len(parts) == 1:
            return await answer_part(parts[0])
        done: list[Floats] = []
        running: deque[asyncio.Task[Floats]] = deque()
        try:
            for part in parts:
                while running and part.stop - parts[len(done)].start > self._max_ahead:
                    done.append(await running.popleft())
                running.append(asyncio.create_task(answer_part(part)))
            while running:
                done.append(await running.popleft())
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return np.concatenate(done)

    def _split(self, sizes: Sequence[int], is_prepared: bool) -> Iterator[slice]:
        """Yield runs of inputs that each fit one batch and, unless prepared, one decoding task."""
        start = 0
        while start < len(sizes):
            counts = sizes[start : start + self.engine.batch_size]
            fitting = len(counts) if is_prepared else np.sum(np.cumsum(counts) <= _MAX_PART_PIXELS)
            stop = start + max(1, int(fitting))
            yield slice(start, stop)
            start = stop

    async def _answer_part(
        self, account: Account, route: Route, work: Work[Items], part: slice
    ) -> Floats:
        places, size = part.stop - part.start, sum(work.sizes[part])
        if self.engine.runtime == "upstream":  # Its images wait at their full size.
            places = max(places, self._max_ahead * size // MAX_PIXELS)
        async with self._in_flight.take(account.slot, places):
            if work.prepared is None:
                load = partial(self.engine.load, work.select(part))
                inputs = await self._threads.run(account.slot, load, size)
            else:
                inputs = Inputs(work.prepared[part])
            return await asyncio.wrap_future(self._batcher.submit(account, route, inputs))
