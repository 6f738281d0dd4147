"""A listening port, and the uvicorn server that runs an application on it."""

import errno
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from encoderguard.errors import EncoderGuardError

_DRAIN_SECONDS = 20
# This is longer than clients and proxies keep an idle connection, so none reuses one as it closes.
_KEEP_ALIVE_SECONDS = 75


class Listener:
    """A port that is taken at once, so that one in use is reported before a model is loaded.

    Port 0 takes any free one, and `url` is the address that results.
    """

    def __init__(self, host: str, port: int) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            # Unless the protocol is named as TCP, asyncio leaves Nagle's delay on.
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

    def serve(
        self,
        app: ASGIApp,
        *,
        drain_seconds: int = _DRAIN_SECONDS,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        """Serve the application until SIGINT or SIGTERM.

        Then `on_stop` is called, and open requests get `drain_seconds` to finish.
        """

        class Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                on_stop()
                await super().shutdown(sockets)

        Server(_config(app, drain_seconds)).run(sockets=[self._socket])

    @contextmanager
    def serving_in_thread(self, app: ASGIApp) -> Iterator[None]:
        """Serve the application in a background thread for as long as the block lasts.

        Requests wait at the port until the server has started.
        """
        server = uvicorn.Server(_config(app, _DRAIN_SECONDS))
        thread = threading.Thread(target=server.run, args=([self._socket],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def sigterm_as_success() -> Iterator[None]:
    """Exit with status 0 on SIGTERM, which uvicorn raises again after a clean drain."""
    previous = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _config(app: ASGIApp, drain_seconds: int) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        # httptools would buffer headers of any size, and drop a body sent with `Upgrade: h2c`.
        http="h11",
        ws="none",
        log_config=None,
        log_level="warning",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=drain_seconds,
    )
