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

from arbitrator.suspects.uploaded.validation import load_checked_encoder
from encoderguard.errors import EncoderGuardError, summarise_error


def _fork_on_request(control: socket.socket) -> None:
    """Fork a child for each request on the control socket, until the arbitrator closes it.

    A request is two descriptors: a channel for messages, and a lifeline, which is a pipe that
    closes when the arbitrator's process ends. One byte acknowledges that they have arrived.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        with suppress(OSError):  # The arbitrator may have ended since it asked.
            control.sendall(b".")
        if os.fork() == 0:
            control.close()
            _serve(Connection(descriptors[0]), lifeline=descriptors[1])
        for descriptor in descriptors:
            os.close(descriptor)


def _exit_when_closed(lifeline: int) -> None:
    select.select([lifeline], [], [])
    os._exit(1)


def _serve(channel: Connection, lifeline: int) -> NoReturn:
    """Load one encoder, and answer the requests of its `IsolatedEncoder` until the process ends.

    Messages are JSON and raw arrays. Nothing that the arbitrator reads is a pickle.
    """

    def send(**fields: Any) -> None:
        channel.send_bytes(json.dumps(fields).encode())

    def receive() -> Any:
        return json.loads(channel.recv_bytes())

    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        threading.Thread(target=_exit_when_closed, args=(lifeline,), daemon=True).start()
        send(pid=os.getpid())
        request = receive()
        encoder = load_checked_encoder(Path(request.pop("path")), **request)
        spec = encoder.spec
        send(identity=encoder.identity, architecture=spec.architecture, dimension=spec.dimension)
        while True:
            request = receive()
            if "untrained" in request:
                untrained = encoder.untrained(request["untrained"])
                encoder = untrained or encoder
                send(done=untrained is not None)
                continue
            pixels = np.frombuffer(channel.recv_bytes(), np.uint8).reshape(request["shape"])
            rows = encoder.embed(pixels)
            send(done=True)
            channel.send_bytes(rows.tobytes())
    except Exception as error:
        is_expected = isinstance(error, EncoderGuardError)
        with suppress(OSError):
            send(
                error=str(error) if is_expected else f"The encoder failed: {summarise_error(error)}"
            )
    finally:
        os._exit(0)


if __name__ == "__main__":
    _fork_on_request(socket.socket(fileno=0))
