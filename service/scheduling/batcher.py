"""Batches across requests, in which accounts take turns."""

import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import numpy as np

from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError
from service.engines.engine import Engine, Network
from service.ledger.errors import LedgerUnavailableError
from service.stages.stage import Batch, Stage, run_stages

logger = logging.getLogger(__name__)

_ROUTE = attrgetter("route")


@dataclass(frozen=True)
class _Job:
    slot: int
    pixels: Pixels
    exempt: bool
    route: Route
    result: Future[Floats] = field(default_factory=Future)


class Batcher:
    """A free lane takes what is waiting. It never waits for more, so a lone image goes at once."""

    def __init__(
        self,
        engine: Engine,
        stages: Mapping[Route, Sequence[Stage]],
        on_batch: Callable[[int], None],
    ) -> None:
        self._engine, self._stages = engine, stages
        self._on_batch = on_batch
        self._lines: OrderedDict[int, deque[_Job]] = OrderedDict()
        self._changed = threading.Condition()
        self._is_closed = False
        self._busy_lanes = 0
        self._lanes = [
            threading.Thread(target=self._work, name="lane", daemon=True)
            for _ in range(engine.lanes)
        ]
        for lane in self._lanes:
            lane.start()

    def submit(self, slot: int, pixels: Pixels, exempt: bool, route: Route) -> Future[Floats]:
        """At most one batch of prepared images. Cancelling the future takes them out of line."""
        job = _Job(slot, pixels, exempt, route)
        with self._changed:
            self._lines.setdefault(slot, deque()).append(job)
            self._changed.notify()
        return job.result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for lane in self._lanes:
            lane.join()

    def _work(self) -> None:
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._is_closed)
                jobs = self._next_batch()
                is_alone = not self._busy_lanes and not self._lines
                self._busy_lanes += 1
            if jobs:
                self._run(jobs, (is_alone and self._engine.lone_network) or self._engine.network)
            with self._changed:
                self._busy_lanes -= 1

    def _next_batch(self) -> list[_Job]:
        jobs, room = [], self._engine.batch_size
        while self._lines:
            slot, line = next(iter(self._lines.items()))
            if len(line[0].pixels) > room:
                break
            job = line.popleft()
            self._lines.move_to_end(slot)
            if not line:
                del self._lines[slot]
            if job.result.set_running_or_notify_cancel():
                jobs.append(job)
                room -= len(job.pixels)
        return jobs

    def _run(self, jobs: list[_Job], network: Network) -> None:
        """Whatever goes wrong reaches only the job that causes it."""
        jobs = sorted(jobs, key=_ROUTE)
        try:
            pixels = jobs[0].pixels if len(jobs) == 1 else np.concatenate([j.pixels for j in jobs])
            rows = network(pixels)
            if len(rows) != len(pixels):
                raise ValueError(f"{len(rows)} embeddings came back for {len(pixels)} images.")
            answers = list(self._answers(jobs, pixels, rows))
        except LedgerUnavailableError as error:  # Each job alone would only wait as long again.
            for job in jobs:
                job.result.set_exception(error)
            return
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(_refusal(error))
                return
            for job in jobs:
                self._run([job], network)
            return
        self._on_batch(len(pixels))
        for job, answer in zip(jobs, answers, strict=True):
            job.result.set_result(answer)

    def _answers(self, jobs: list[_Job], pixels: Pixels, rows: Floats) -> Iterator[Floats]:
        """For each job. The routes share the encoder's run, and then part."""
        start = 0
        for route, group in groupby(jobs, _ROUTE):
            own = list(group)
            counts = [len(job.pixels) for job in own]
            slots = np.repeat([job.slot for job in own], counts)
            exempt = np.repeat([job.exempt for job in own], counts)
            part, start = slice(start, start + len(slots)), start + len(slots)
            answers = run_stages(
                self._stages[route], Batch(rows[part], pixels[part], slots, exempt)
            )
            for count in counts:
                yield answers[:count]
                answers = answers[count:]


def _refusal(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    logger.error("The encoder failed.", exc_info=error)
    return ApiError(500, "encoder_failed", "The encoder failed. Nothing was charged.")
