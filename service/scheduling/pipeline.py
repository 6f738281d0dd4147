"""From a request's undecoded images to their embeddings, with no work on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import TypeVar

import numpy as np

from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.images.decoder import MAX_PIXELS
from service.engines.engine import Engine
from service.scheduling.batcher import Batcher
from service.scheduling.fair_queue import FairQueue
from service.scheduling.submission import Submission

Result = TypeVar("Result")

_PIXELS_PER_PART = 1 << 18  # Small images are decoded together, and photos one to a thread.
_LARGE = 4 << 20  # Pixels. Smaller images need not wait for memory behind large ones.
_EVERYONE = None


class Pipeline:
    def __init__(self, engine: Engine, batcher: Batcher, cores: int) -> None:
        self._batcher = batcher
        self._batch_size = engine.batch_size
        self._prepare = engine.prepare
        # One account may take half of the threads and half of the memory for decoding.
        self._threads = ThreadPoolExecutor(2 * cores, "decoder")
        self._own_pixels, self._all_pixels = FairQueue(MAX_PIXELS), FairQueue(2 * MAX_PIXELS)
        self._pixels_per_thread = MAX_PIXELS // cores
        # Decoding runs just far enough ahead to keep the engine fed, since its output is large.
        self._lead = 2 * (engine.lanes + 1) * engine.batch_size + cores
        self._under_way = FairQueue(self._lead)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._batcher.close()

    async def in_thread(self, slot: int, work: Callable[[], Result], pixels: int = 0) -> Result:
        async with (
            self._own_pixels.take(slot, max(pixels, self._pixels_per_thread)),
            self._all_pixels.take(_EVERYONE, pixels) if pixels > _LARGE else nullcontext(),
        ):
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def embed(self, slot: int, submission: Submission, exempt: bool, route: Route) -> Floats:
        """Of several bad images, the first is the one reported."""
        parts = list(self._parts(submission.pixel_counts, submission.prepared is not None))
        embed_part = partial(self._embed_part, slot, exempt, route, submission)
        if len(parts) == 1:
            return await embed_part(parts[0])
        done: list[Floats] = []
        running: deque[asyncio.Task[Floats]] = deque()
        try:
            for part in parts:
                while running and part.stop - parts[len(done)].start > self._lead:
                    done.append(await running.popleft())
                running.append(asyncio.create_task(embed_part(part)))
            while running:
                done.append(await running.popleft())
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return np.concatenate(done)

    def _parts(self, pixel_counts: Sequence[int], is_prepared: bool) -> Iterator[slice]:
        start = 0
        while start < len(pixel_counts):
            counts = pixel_counts[start : start + self._batch_size]
            fitting = len(counts) if is_prepared else np.sum(np.cumsum(counts) <= _PIXELS_PER_PART)
            stop = start + max(1, int(fitting))
            yield slice(start, stop)
            start = stop

    async def _embed_part(
        self, slot: int, exempt: bool, route: Route, submission: Submission, part: slice
    ) -> Floats:
        def decode() -> Pixels:
            return np.stack([self._prepare(i) for i in submission.images.select(part)])

        async with self._under_way.take(slot, part.stop - part.start):
            if submission.prepared is None:
                pixels = await self.in_thread(slot, decode, sum(submission.pixel_counts[part]))
            else:
                pixels = submission.prepared[part]
            return await asyncio.wrap_future(self._batcher.submit(slot, pixels, exempt, route))
