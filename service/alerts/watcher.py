"""The stage that shows each account's images to a detector, and changes no answer."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from encoderguard.arrays import Floats, Pixels
from encoderguard.defences.alerts.detector import Detector, Window
from encoderguard.defences.alerts.findings import Finding
from encoderguard.defences.alerts.synthetic import pixel_grids
from service.stages.stage import Batch

logger = logging.getLogger(__name__)

MAX_WINDOW_BYTES = 64 << 20
_IMAGES_AT_ONCE = 64  # Describing images one at a time would take several times as long.


class Watcher:
    """Keeps a window for each account that uses one encoder, and reports the findings in them.

    `report` is given an account's name and a finding. When the windows take more than `max_bytes`,
    those of the accounts that have been quiet for longest are forgotten.
    """

    name, identity = "alerts", ""

    def __init__(
        self,
        detector: Detector,
        report: Callable[[str, Finding], None],
        max_bytes: int = MAX_WINDOW_BYTES,
    ) -> None:
        self._detector, self._report, self._max_bytes = detector, report, max_bytes
        self._lock = threading.Lock()
        self._waiting_accounts: list[str] = []
        self._waiting_images: list[tuple[Floats, Pixels]] = []
        self._windows: OrderedDict[str, Window] = OrderedDict()
        self._bytes = 0
        self._has_failed = False

    def __call__(self, batch: Batch) -> Floats:
        """Note the batch's images, and return its embeddings as they are."""
        with self._lock, self._surviving_faults():
            names = [batch.accounts[slot].name for slot in batch.slots.tolist()]
            self._waiting_images.append((batch.clean.astype(np.float32), pixel_grids(batch.pixels)))
            self._waiting_accounts += names
            if len(self._waiting_accounts) >= _IMAGES_AT_ONCE:
                self._examine_waiting()
        return batch.embeddings

    def catch_up(self) -> None:
        """Examine the images that are waiting for more to arrive."""
        with self._lock, self._surviving_faults():
            if self._waiting_accounts:
                self._examine_waiting()

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        """Suppress any error of the block, and log the first."""
        try:
            yield
        except Exception:
            if not self._has_failed:
                logger.exception("Some images were not examined for alerts. Answers are unharmed.")
            self._has_failed = True

    def _examine_waiting(self) -> None:
        names, images = self._waiting_accounts, self._waiting_images
        self._waiting_accounts, self._waiting_images = [], []
        embeddings, grids = map(np.concatenate, zip(*images, strict=True))
        # An image that the encoder failed on gets no answer, and would spoil its window.
        rows = np.flatnonzero(np.isfinite(embeddings).all(axis=1))
        if not rows.size:
            return
        queries = self._detector.describe(embeddings[rows], grids[rows])
        for row, query in zip(rows.tolist(), queries, strict=True):
            with self._window_of(name := names[row]) as window:
                for finding in self._detector.add(window, query):
                    self._report(name, finding)

    @contextmanager
    def _window_of(self, account: str) -> Iterator[Window]:
        """Yield an account's window, and afterwards keep all the windows within their memory."""
        if window := self._windows.pop(account, None):
            self._bytes -= window.size
        yield (window := window or Window())
        self._windows[account] = window
        self._bytes += window.size
        while self._bytes > self._max_bytes:
            self._bytes -= self._windows.popitem(last=False)[1].size
