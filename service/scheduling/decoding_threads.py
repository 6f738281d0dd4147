"""The threads that parse requests and decode images, for all of a service's models."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

from encoderguard.images.decoder import MAX_PIXELS
from service.scheduling.fair_queue import FairQueue

Result = TypeVar("Result")

_MAX_SMALL_PIXELS = 4 << 20  # Images up to this size need not wait for memory behind large ones.
_ALL_ACCOUNTS = None


class DecodingThreads:
    """A pool of which one account may take half of the threads, and half of the memory."""

    def __init__(self, cores: int) -> None:
        self.cores = cores
        self._threads = ThreadPoolExecutor(2 * cores, "decoder")
        self._account_pixels, self._total_pixels = FairQueue(MAX_PIXELS), FairQueue(2 * MAX_PIXELS)
        # Each task counts as at least this many pixels, so an account runs `cores` tasks at most.
        self._min_task_pixels = MAX_PIXELS // cores

    def close(self) -> None:
        """Stop the threads, after the tasks that they are running."""
        self._threads.shutdown(cancel_futures=True)

    async def run(self, slot: int, task: Callable[[], Result], pixels: int = 0) -> Result:
        """Run a task that decodes `pixels` pixels in a thread, within the account's share."""
        is_large = pixels > _MAX_SMALL_PIXELS
        async with (
            self._account_pixels.take(slot, max(pixels, self._min_task_pixels)),
            self._total_pixels.take(_ALL_ACCOUNTS, pixels) if is_large else nullcontext(),
        ):
            return await asyncio.get_running_loop().run_in_executor(self._threads, task)
