"""Turning a request's undecoded images into answers, with no heavy work on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from fastapi import Response

from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.images.decoder import MAX_PIXELS
from encoderguard.images.image_set import FileSource, ImageSet
from service.ledger.interface import Account
from service.scheduling.batcher import Batcher
from service.scheduling.fair_queue import FairQueue

Result = TypeVar("Result")

_MAX_PART_PIXELS = 1 << 18  # Small images are decoded together, and photos one to a thread.
_MAX_SMALL_PIXELS = 4 << 20  # Images up to this size need not wait for memory behind large ones.
_ALL_ACCOUNTS = None


@dataclass(frozen=True)
class ParsedRequest:
    """A request whose images have been checked against the limits, but not yet decoded."""

    images: ImageSet
    pixel_counts: Sequence[int]
    """Each image's height times its width."""
    write_response: Callable[[Floats], Response]
    """A function that puts the N×d answers into the format that the request asked for."""
    prepared: Pixels | None = None
    """The images as N×S×S×3, if they came at the encoder's input size S and need no decoding."""


class Pipeline:
    """Splits a request into parts, decodes them in threads, and hands them to one engine's batcher.

    One account may take half of the decoding threads, and half of the memory for decoding.
    """

    def __init__(self, batcher: Batcher, cores: int) -> None:
        self._batcher = batcher
        self.engine = engine = batcher.engine
        self._threads = ThreadPoolExecutor(2 * cores, "decoder")
        self._account_pixels, self._total_pixels = FairQueue(MAX_PIXELS), FairQueue(2 * MAX_PIXELS)
        # Each task counts as at least this many pixels, so an account runs `cores` tasks at most.
        self._min_task_pixels = MAX_PIXELS // cores
        # Decoding runs just far enough ahead to keep the engine fed, since its output is large.
        self._max_images_ahead = 2 * (engine.workers + 1) * engine.batch_size + cores
        self._images_in_flight = FairQueue(self._max_images_ahead)

    def close(self) -> None:
        """Stop the decoding threads and the batcher."""
        self._threads.shutdown(cancel_futures=True)
        self._batcher.close()

    async def in_thread(self, slot: int, task: Callable[[], Result], pixels: int = 0) -> Result:
        """Run a task that decodes `pixels` pixels in a thread, within the account's share."""
        is_large = pixels > _MAX_SMALL_PIXELS
        async with (
            self._account_pixels.take(slot, max(pixels, self._min_task_pixels)),
            self._total_pixels.take(_ALL_ACCOUNTS, pixels) if is_large else nullcontext(),
        ):
            return await asyncio.get_running_loop().run_in_executor(self._threads, task)

    async def answer(self, account: Account, route: Route, request: ParsedRequest) -> Floats:
        """Return a request's N×d answers. If several images are bad, the first is reported."""
        parts = list(self._split(request.pixel_counts, request.prepared is not None))
        answer_part = partial(self._answer_part, account, route, request)
        if len(parts) == 1:
            return await answer_part(parts[0])
        done: list[Floats] = []
        running: deque[asyncio.Task[Floats]] = deque()
        try:
            for part in parts:
                while running and part.stop - parts[len(done)].start > self._max_images_ahead:
                    done.append(await running.popleft())
                running.append(asyncio.create_task(answer_part(part)))
            while running:
                done.append(await running.popleft())
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)
        return np.concatenate(done)

    def _split(self, pixel_counts: Sequence[int], is_prepared: bool) -> Iterator[slice]:
        """Yield runs of images that each fit one batch and, unless prepared, one decoding task."""
        start = 0
        while start < len(pixel_counts):
            counts = pixel_counts[start : start + self.engine.batch_size]
            fitting = len(counts) if is_prepared else np.sum(np.cumsum(counts) <= _MAX_PART_PIXELS)
            stop = start + max(1, int(fitting))
            yield slice(start, stop)
            start = stop

    async def _answer_part(
        self, account: Account, route: Route, request: ParsedRequest, part: slice
    ) -> Floats:
        def decode() -> Pixels:
            images = request.images.select(part)
            if (side := self.engine.least_jpeg_side) and isinstance(images.source, FileSource):
                source = replace(images.source, least_jpeg_side=side)
                images = replace(images, source=source)
            return np.stack([self.engine.prepare(image) for image in images])

        async with self._images_in_flight.take(account.slot, part.stop - part.start):
            if request.prepared is None:
                pixels = await self.in_thread(account.slot, decode, sum(request.pixel_counts[part]))
            else:
                pixels = request.prepared[part]
            return await asyncio.wrap_future(self._batcher.submit(account, route, pixels))
