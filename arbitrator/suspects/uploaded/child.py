"""The process in which uploaded encoders run: it imports torch once, and forks for each of them.

multiprocessing's fork server would do, but it listens on a path under TMPDIR, which may be too
long for a socket and outlives a killed parent.
"""

import json
import os
import select
import signal
import socket
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from arbitrator.suspects.uploaded.validation import admit
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderGuardError, summarise


def _fork_on_request(control: socket.socket) -> None:
    """Each request is two descriptors: a channel, and a pipe that closes with the parent."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        if os.fork() == 0:
            control.close()
            _serve(Connection(descriptors[0]), lifeline=descriptors[1])
        for descriptor in descriptors:
            os.close(descriptor)


def _exit_when_closed(lifeline: int) -> None:
    select.select([lifeline], [], [])
    os._exit(1)


def _serve(channel: Connection, lifeline: int) -> NoReturn:
    """Messages are JSON and raw arrays. Nothing that the parent reads is a pickle."""

    def send(**fields: Any) -> None:
        channel.send_bytes(json.dumps(fields).encode())

    def receive() -> Any:
        return json.loads(channel.recv_bytes())

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
        send(pid=os.getpid())
        order = receive()
        encoder = admit(Path(order["path"]), order["name"], order["parameters"], order["device"])
        spec = encoder.spec
        send(identity=encoder.identity, architecture=spec.architecture, dimension=spec.dimension)
        while True:
            order = receive()
            if "untrained" in order:
                twin: Encoder | None = encoder.untrained(order["untrained"])
                encoder = twin or encoder
                send(done=twin is not None)
                continue
            pixels = np.frombuffer(channel.recv_bytes(), np.uint8).reshape(order["shape"])
            rows = encoder.embed(pixels)
            send(done=True)
            channel.send_bytes(rows.tobytes())
    except Exception as error:
        known = isinstance(error, EncoderGuardError)
        with suppress(OSError):
            send(error=str(error) if known else f"The encoder failed: {summarise(error)}")
    finally:
        os._exit(0)


if __name__ == "__main__":
    _fork_on_request(socket.socket(fileno=0))
