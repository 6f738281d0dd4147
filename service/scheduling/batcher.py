"""Dynamic batching: inputs from many requests go through the engine and the stages together."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError
from service.engines.interface import BatchEngine, EngineUnavailableError, Inputs
from service.ledger.account import Account
from service.ledger.errors import LedgerUnavailableError
from service.stages.stage import Batch, Stage, run_stages

logger = logging.getLogger(__name__)

_FULL_BATCHES_UPSTREAM = 4


@dataclass(frozen=True)
class _Job:
    """Some of one request's inputs, which go into a batch together."""

    account: Account
    route: Route
    inputs: Inputs
    result: Future[Floats] = field(default_factory=Future)


class Batcher:
    """Worker threads that fill batches from the accounts' queues, round robin, and run them.

    A free worker takes what is queued and never waits for more, so a lone image goes at once.
    `on_batch` is told the size of each batch that succeeds.
    """

    def __init__(
        self,
        engine: BatchEngine[Any],
        stages: Mapping[Route, Sequence[Stage]],
        on_batch: Callable[[int], None],
    ) -> None:
        self.engine, self._stages = engine, stages
        self._on_batch = on_batch
        self._queues_by_slot: OrderedDict[int, deque[_Job]] = OrderedDict()
        self._changed = threading.Condition()
        self._is_closed = False
        self._busy_workers = self._running_inputs = 0
        # An upstream may be sent many small batches at once. Few full ones keep its queue short,
        # so that accounts still take turns.
        full_batches = _FULL_BATCHES_UPSTREAM if engine.runtime == "upstream" else engine.workers
        self.max_running_inputs = full_batches * engine.batch_size
        self._workers = [
            threading.Thread(target=self._work, name="engine", daemon=True)
            for _ in range(engine.workers)
        ]
        for worker in self._workers:
            worker.start()

    def submit(self, account: Account, route: Route, inputs: Inputs) -> Future[Floats]:
        """Queue at most one batch of N inputs, and return a future of N answers.

        Cancelling the future drops the inputs, if no worker has taken them yet.
        """
        job = _Job(account, route, inputs)
        with self._changed:
            self._queues_by_slot.setdefault(account.slot, deque()).append(job)
            self._changed.notify()
        return job.result

    def close(self) -> None:
        """Stop the workers, after the batches that they are running in this process."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self.engine.runtime != "upstream":  # An upstream that hangs must not delay the exit.
            for worker in self._workers:
                worker.join()

    def _work(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._can_start_batch() or self._is_closed)
                jobs = self._next_batch()
                is_alone = not self._busy_workers and not self._queues_by_slot
                self._busy_workers += 1
                self._running_inputs += (count := sum(len(job.inputs) for job in jobs))
                if self._can_start_batch():
                    self._changed.notify()
            if jobs:
                self._run(jobs, is_alone)
            with self._changed:
                self._busy_workers -= 1
                self._running_inputs -= count

    def _can_start_batch(self) -> bool:
        has_room = self._running_inputs + self.engine.batch_size <= self.max_running_inputs
        return has_room and bool(self._queues_by_slot)

    def _next_batch(self) -> list[_Job]:
        """Take one job from each account in turn, until the next job does not fit the batch."""
        jobs, free_places = [], self.engine.batch_size
        while self._queues_by_slot:
            slot, queue = next(iter(self._queues_by_slot.items()))
            if len(queue[0].inputs) > free_places:
                break
            job = queue.popleft()
            self._queues_by_slot.move_to_end(slot)
            if not queue:
                del self._queues_by_slot[slot]
            if job.result.set_running_or_notify_cancel():
                jobs.append(job)
                free_places -= len(job.inputs)
        return jobs

    def _run(self, jobs: list[_Job], is_alone: bool) -> None:
        """Run jobs as one batch, and settle their futures.

        If the batch fails, each job is run again alone, so an error reaches only its own request.
        """
        jobs = sorted(jobs, key=attrgetter("route"))
        try:
            inputs = Inputs.join([job.inputs for job in jobs])
            embeddings = self.engine.run(inputs, is_alone=is_alone)
            if len(embeddings) != len(inputs):
                raise ValueError(
                    f"{len(embeddings)} embeddings came back for {len(inputs)} inputs."
                )
            answers = list(self._apply_stages(jobs, inputs.array, embeddings))
        except (LedgerUnavailableError, EngineUnavailableError) as error:
            # Retrying each job would repeat the same wait.
            for job in jobs:
                job.result.set_exception(error)
            return
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(_as_api_error(error))
                return
            for job in jobs:
                self._run([job], is_alone)
            return
        self._on_batch(len(inputs))
        for job, answer in zip(jobs, answers, strict=True):
            job.result.set_result(answer)

    def _apply_stages(
        self, jobs: list[_Job], pixels: Pixels, embeddings: Floats
    ) -> Iterator[Floats]:
        """Yield each job's answers, from its own route's stages. The jobs are sorted by route."""
        start = 0
        for route, group in groupby(jobs, attrgetter("route")):
            route_jobs = list(group)
            counts = [len(job.inputs) for job in route_jobs]
            slots = np.repeat([job.account.slot for job in route_jobs], counts)
            exempt = np.repeat([job.account.exempt for job in route_jobs], counts)
            rows = slice(start, start + len(slots))
            accounts = {job.account.slot: job.account for job in route_jobs}
            batch = Batch(embeddings[rows], pixels[rows], slots, exempt, accounts=accounts)
            answers, start = run_stages(self._stages[route], batch), rows.stop
            for count in counts:
                yield answers[:count]
                answers = answers[count:]


def _as_api_error(error: Exception) -> ApiError:
    """Return the error that the customer is sent. An unforeseen one is logged, and not shown."""
    if isinstance(error, ApiError):
        return error
    logger.error("The encoder failed.", exc_info=error)
    return ApiError(500, "encoder_failed", "The encoder failed. Nothing was charged.")
