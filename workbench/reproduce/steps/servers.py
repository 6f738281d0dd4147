"""The services and arbitrators that steps talk to, as child processes on loopback ports."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workbench.runtime.processes import Children
from workbench.runtime.servers import start_arbitrator, start_service

_MAX_SHARED = 4

_StartServer = Callable[[Children, str, Path, str], str]


@dataclass(frozen=True)
class Server:
    """A running server's URL and state folder."""

    url: str
    state: Path


class Servers:
    """The servers of one process. A server's name is also the name of its log.

    A shared server stays up for later steps that ask for the same name, and its state is thrown
    away. At most four are up at once, and the one that was used longest ago is stopped first.
    """

    def __init__(self, scratch: Path, logs: Path, device: str, threads: int) -> None:
        self._scratch, self._logs, self._device, self._threads = scratch, logs, device, threads
        self._shared: dict[str, tuple[Server, ExitStack]] = {}

    @contextmanager
    def arbitrator(self, name: str, state: Path) -> Iterator[Server]:
        """Run an arbitrator on `state` until the context ends."""
        with Children(self._logs, threads=self._threads) as children:
            yield Server(start_arbitrator(children, name, state, self._device), state)

    def shared_arbitrator(self, name: str, initial_state: Path) -> Server:
        """Return the shared arbitrator `name`, which starts from a copy of `initial_state`."""
        return self._share(name, start_arbitrator, initial_state)

    def shared_service(self, name: str, **files: Any) -> Server:
        """Return the shared service `name`. `files` are keyword arguments of `start_service`."""
        return self._share(name, partial(start_service, **files), None)

    def close(self) -> None:
        """Stop every shared server."""
        for name in list(self._shared):
            self._stop(name)

    def _share(self, name: str, start: _StartServer, initial_state: Path | None) -> Server:
        if name not in self._shared:
            if len(self._shared) == _MAX_SHARED:
                self._stop(next(iter(self._shared)))
            with ExitStack() as stack:
                state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
                if initial_state:
                    shutil.copytree(initial_state, state, dirs_exist_ok=True)
                children = stack.enter_context(Children(self._logs, threads=self._threads))
                server = Server(start(children, name, state, self._device), state)
                self._shared[name] = server, stack.pop_all()
        self._shared[name] = self._shared.pop(name)  # This keeps them in the order of last use.
        return self._shared[name][0]

    def _stop(self, name: str) -> None:
        _, resources = self._shared.pop(name)
        resources.close()
