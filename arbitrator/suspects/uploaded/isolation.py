"""An uploaded encoder in a child process, with caps on its time and memory."""

import json
import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby, islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from arbitrator.limits import Limits
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress

_WATCH_SECONDS = 0.02
_MAX_MESSAGE_BYTES = 1 << 20
_BYTES_PER_BATCH = 4 << 20


def _batches(images: ImageSet) -> Iterator[Pixels]:
    for shape, alike in groupby(images, key=np.shape):
        while batch := list(islice(alike, max(1, _BYTES_PER_BATCH // math.prod(shape)))):
            yield np.stack(batch)


class IsolatedEncoder:
    """Only the time spent waiting for the child counts against its cap."""

    def __init__(self, channel: Connection, name: str, seconds: float, memory_bytes: int) -> None:
        self.name = name
        self._channel = channel
        self._seconds, self._memory_bytes = seconds, memory_bytes
        self._waited = 0.0
        self._process = psutil.Process(json.loads(channel.recv_bytes())["pid"])

    def load(self, **order: Any) -> None:
        self._send(name=self.name, **order)
        loaded = self._receive()
        self.identity: str = loaded["identity"]
        self.architecture: str = loaded["architecture"]
        self.dimension: int = loaded["dimension"]

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]:
        """The next batch is made here while the child embeds the last."""
        is_busy = False
        for batch in batches:
            rows = self._rows() if is_busy else None
            self._send(batch.tobytes(), shape=batch.shape)
            is_busy = True
            if rows is not None:
                yield rows
        if is_busy:
            yield self._rows()

    def embed(self, images: ImageSet, progress: Progress) -> Floats:
        rows, done = scratch_array((len(images), self.dimension), np.float32), 0
        for batch in self.embed_batches(_batches(images)):
            rows[done : done + len(batch)] = batch
            done += len(batch)
            progress("Embedding", done, len(images))
        return rows

    def untrained(self, seed: int) -> "IsolatedEncoder | None":
        """It becomes its untrained twin, so that one process does for both."""
        self._send(untrained=seed)
        return self if self._receive()["done"] else None

    def stop(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def _rows(self) -> Floats:
        self._receive()
        with self._crash_reported():
            return np.frombuffer(self._channel.recv_bytes(), np.float32).reshape(-1, self.dimension)

    def _send(self, *arrays: bytes, **fields: Any) -> None:
        with self._crash_reported():
            for message in (json.dumps(fields).encode(), *arrays):
                self._channel.send_bytes(message)

    def _receive(self) -> dict[str, Any]:
        with self._crash_reported():
            has_answered = False
            while not has_answered:
                started = time.monotonic()
                has_answered = self._channel.poll(_WATCH_SECONDS)
                self._waited += time.monotonic() - started
                self._enforce_caps()
            fields: dict[str, Any] = json.loads(self._channel.recv_bytes(_MAX_MESSAGE_BYTES))
        if "error" in fields:
            raise EncoderError(fields["error"])
        return fields

    def _enforce_caps(self) -> None:
        """By resident memory, since torch and CUDA reserve far more address space than they use."""
        if self._waited > self._seconds:
            raise EncoderError(f"{self.name} was stopped at its limit of {self._seconds:g} s.")
        with suppress(psutil.NoSuchProcess):
            if self._process.memory_info().rss > self._memory_bytes:
                raise EncoderError(
                    f"{self.name} was stopped at its memory limit of {self._memory_bytes:,} bytes."
                )

    @contextmanager
    def _crash_reported(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            raise EncoderError(f"{self.name} crashed the process that ran it.") from error


class Isolation:
    """Every child ends with this process, however that ends."""

    def __init__(self, limits: Limits, device: str) -> None:
        self._limits, self._device = limits, device
        self._lock = threading.Lock()
        self._start_forker()

    def _start_forker(self) -> None:
        self._control, theirs = socket.socketpair()
        # These hold the database's password.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ENCODERGUARD_", "PG"))}
        with theirs:
            self._forker = subprocess.Popen(
                [sys.executable, "-P", "-m", "arbitrator.suspects.uploaded.child"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=env | {"HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "PASSIVE"},
                process_group=0,
            )

    @contextmanager
    def running(
        self, path: Path, name: str, *, seconds: float | None = None
    ) -> Iterator[IsolatedEncoder]:
        """`seconds` may shorten the operator's cap."""
        limits = self._limits
        with ExitStack() as stack:
            channel, their_channel = map(stack.enter_context, Pipe())
            their_lifeline, _ = map(stack.enter_context, Pipe(duplex=False))
            with self._lock, their_channel, their_lifeline:
                if self._forker.poll() is not None:
                    self._control.close()
                    self._start_forker()
                ends = [their_channel.fileno(), their_lifeline.fileno()]
                socket.send_fds(self._control, [b"."], ends)
            allowed = min(seconds or limits.suspect_seconds, limits.suspect_seconds)
            encoder = IsolatedEncoder(channel, name, allowed, limits.suspect_memory_bytes)
            stack.callback(encoder.stop)
            encoder.load(
                path=str(path.absolute()),
                parameters=limits.max_parameters,
                device=self._device,
            )
            yield encoder
