"""The services and arbitrators that steps talk to, as child processes on loopback ports."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from encoderguard.storage.temporary import reporting_full_temporary_folder
from workbench.runtime.processes import Children

_MAX_SHARED = 4

_StartServer = Callable[[Children, str, Path, str], str]
"""Starts a server with a name, a state folder and a device, and returns its URL."""


@dataclass(frozen=True)
class Server:
    """A running server's URL and state folder."""

    url: str
    state: Path


class Servers:
    """The servers of one process. A server's name is also the name of its log."""

    def __init__(self, scratch: Path, logs: Path, device: str, threads: int) -> None:
        self._scratch, self._logs, self._device, self._threads = scratch, logs, device, threads
        self._shared: dict[str, tuple[Server, ExitStack]] = {}

    @contextmanager
    def running(self, name: str, start: _StartServer, state: Path) -> Iterator[Server]:
        """Run a server on `state` until the context ends."""
        with Children(self._logs, threads=self._threads) as children:
            yield Server(start(children, name, state, self._device), state)

    def shared(self, name: str, start: _StartServer, initial_state: Path | None = None) -> Server:
        """Return the server `name`, which stays up for later steps that ask for the same name.

        Its state starts as a copy of `initial_state`, and is thrown away. At most four shared
        servers are up at once, and the one that was used longest ago is stopped first.
        """
        if name not in self._shared:
            if len(self._shared) == _MAX_SHARED:
                self._stop(next(iter(self._shared)))
            with ExitStack() as stack:
                state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
                if initial_state:
                    with reporting_full_temporary_folder():
                        shutil.copytree(initial_state, state, dirs_exist_ok=True)
                server = stack.enter_context(self.running(name, start, state))
                self._shared[name] = server, stack.pop_all()
        self._shared[name] = self._shared.pop(name)  # This keeps them in the order of last use.
        return self._shared[name][0]

    def close(self) -> None:
        """Stop every shared server."""
        for name in list(self._shared):
            self._stop(name)

    def _stop(self, name: str) -> None:
        _, resources = self._shared.pop(name)
        resources.close()
