"""Taking a port, and serving an application on it."""

import errno
import socket

import uvicorn
from starlette.types import ASGIApp

from encoderguard.errors import EncoderGuardError

_DRAIN_SECONDS = 20


class Listener:
    """Takes the port at once, so that one in use is reported before a model is loaded."""

    def __init__(self, host: str, port: int) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            # Named as TCP, or asyncio leaves Nagle's delay on for its connections.
            self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._socket.bind(address)
            self._socket.listen()
        except (OSError, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise EncoderGuardError(
                    f"Port {port} on {host} is in use. "
                    "Choose another --port, or 0 for any free one."
                ) from error
            raise EncoderGuardError(
                f"Cannot listen on {host}, port {port}: {error}. Check --host and --port."
            ) from error
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    def serve(self, app: ASGIApp) -> None:
        """Until SIGINT or SIGTERM."""
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS)
        uvicorn.Server(config).run(sockets=[self._socket])
