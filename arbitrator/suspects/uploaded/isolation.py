"""Running an uploaded encoder in a child process, with limits on its time and memory."""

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
from arbitrator.suspects.current_job import current_job
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.scratch import scratch_array
from encoderguard.progress import Progress

_SECONDS_BETWEEN_CHECKS = 0.02
_MAX_MESSAGE_BYTES = 1 << 20
_BYTES_PER_BATCH = 4 << 20


def _batches(images: ImageSet) -> Iterator[Pixels]:
    for shape, same_shape in groupby(images, key=np.shape):
        while batch := list(islice(same_shape, max(1, _BYTES_PER_BATCH // math.prod(shape)))):
            yield np.stack(batch)


class IsolatedEncoder:
    """A proxy for an encoder that runs in a child process.

    Only the time spent waiting for the child counts against its time limit.
    """

    def __init__(self, channel: Connection, name: str, seconds: float, memory_bytes: int) -> None:
        self.name = name
        self._channel = channel
        self._seconds, self._memory_bytes = seconds, memory_bytes
        self._waited = 0.0
        with self._reporting_crashes():
            self._process = psutil.Process(json.loads(channel.recv_bytes())["pid"])

    def load(self, **request: Any) -> None:
        """Have the child check and load its encoder, and note what encoder that is."""
        self._send(name=self.name, **request)
        loaded = self._receive()
        self.identity: str = loaded["identity"]
        self.architecture: str = loaded["architecture"]
        self.dimension: int = loaded["dimension"]

    def embed_batches(self, batches: Iterable[Pixels]) -> Iterator[Floats]:
        """Yield n×d embeddings for each batch of n images.

        The next batch is made in this process while the child embeds the last one.
        """
        is_busy = False
        for batch in batches:
            rows = self._receive_embeddings() if is_busy else None
            self._send(batch.tobytes(), shape=batch.shape)
            is_busy = True
            if rows is not None:
                yield rows
        if is_busy:
            yield self._receive_embeddings()

    def embed(self, images: ImageSet, progress: Progress) -> Floats:
        """Return the N×d embeddings of the images."""
        rows, done = scratch_array((len(images), self.dimension), np.float32), 0
        for batch in self.embed_batches(_batches(images)):
            rows[done : done + len(batch)] = batch
            done += len(batch)
            progress("Embedding", done, len(images))
        return rows

    def untrained(self, seed: int) -> "IsolatedEncoder | None":
        """Replace the child's encoder by an untrained one of its architecture, and return self.

        One process thus serves for both, and the trained encoder is gone afterwards. Return None,
        and change nothing, if the architecture cannot be built afresh.
        """
        self._send(untrained=seed)
        return self if self._receive()["done"] else None

    def stop(self) -> None:
        """Kill the child process."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def _receive_embeddings(self) -> Floats:
        self._receive()
        with self._reporting_crashes():
            return np.frombuffer(self._channel.recv_bytes(), np.float32).reshape(-1, self.dimension)

    def _send(self, *arrays: bytes, **fields: Any) -> None:
        with self._reporting_crashes():
            for message in (json.dumps(fields).encode(), *arrays):
                self._channel.send_bytes(message)

    def _receive(self) -> dict[str, Any]:
        with self._reporting_crashes():
            has_answered = False
            while not has_answered:
                started = time.monotonic()
                has_answered = self._channel.poll(_SECONDS_BETWEEN_CHECKS)
                self._waited += time.monotonic() - started
                current_job.get().raise_if_ended()
                self._enforce_limits()
            fields: dict[str, Any] = json.loads(self._channel.recv_bytes(_MAX_MESSAGE_BYTES))
        if "error" in fields:
            raise EncoderError(fields["error"])
        return fields

    def _enforce_limits(self) -> None:
        """Raise an error if the child is over its limit of time or of memory.

        Resident memory counts, since torch and CUDA reserve far more address space than they use.
        """
        if self._waited > self._seconds:
            raise EncoderError(f"{self.name} was stopped at its limit of {self._seconds:g} s.")
        with suppress(psutil.NoSuchProcess):
            if self._process.memory_info().rss > self._memory_bytes:
                raise EncoderError(
                    f"{self.name} was stopped at its memory limit of {self._memory_bytes:,} bytes."
                )

    @contextmanager
    def _reporting_crashes(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError) as error:
            raise EncoderError(f"{self.name} crashed the process that ran it.") from error


class EncoderLauncher:
    """Starts a child process for each uploaded encoder, through the fork server in `child.py`.

    Every child ends with this process, however this process ends.
    """

    def __init__(self, limits: Limits, device: str) -> None:
        self._limits, self._device = limits, device
        self._lock = threading.Lock()
        self._start_fork_server()

    def _start_fork_server(self) -> None:
        self._control, their_control = socket.socketpair()
        # The variables that are left out may hold the database's password.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ENCODERGUARD_", "PG"))}
        with their_control:
            self._fork_server = subprocess.Popen(
                [sys.executable, "-P", "-m", "arbitrator.suspects.uploaded.child"],
                stdin=their_control.fileno(),
                stdout=subprocess.DEVNULL,
                env=env | {"HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "PASSIVE"},
                process_group=0,
            )

    def _request_child(self, descriptors: list[int]) -> None:
        """Send a child's descriptors to the fork server, and wait until it has them or has died.

        macOS may drop a descriptor that its sender closes while it is still on its way.
        """
        with self._lock:
            if self._fork_server.poll() is not None:
                self._control.close()
                self._start_fork_server()
            # If the fork server has died, the child's channel closes, and that is reported.
            with suppress(ConnectionError):
                socket.send_fds(self._control, [b"."], descriptors)
                self._control.recv(1)

    @contextmanager
    def launch(
        self, path: Path, name: str, *, seconds: float | None = None
    ) -> Iterator[IsolatedEncoder]:
        """Run the zipped bundle at `path` in a child process, until the block ends.

        `name` is what errors call the encoder. `seconds` may shorten the operator's time limit.
        """
        limits = self._limits
        with ExitStack() as stack:
            channel, their_channel = map(stack.enter_context, Pipe())
            their_lifeline, _ = map(stack.enter_context, Pipe(duplex=False))
            with their_channel, their_lifeline:
                self._request_child([their_channel.fileno(), their_lifeline.fileno()])
            allowed = min(seconds or limits.suspect_seconds, limits.suspect_seconds)
            encoder = IsolatedEncoder(channel, name, allowed, limits.suspect_memory_bytes)
            stack.callback(encoder.stop)
            encoder.load(
                path=str(path.absolute()), max_parameters=limits.max_parameters, device=self._device
            )
            yield encoder
