"""The services and arbitrators that steps talk to, as child processes on loopback ports."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from encoderguard.progress import silent
from workbench.runtime.processes import Children

_MOST_KEPT = 4


@dataclass(frozen=True)
class Server:
    url: str
    state: Path


class Servers:
    def __init__(self, scratch: Path, logs: Path, device: str, threads: int) -> None:
        self._scratch, self._logs, self._device, self._threads = scratch, logs, device, threads
        self._kept: dict[str, tuple[Server, ExitStack]] = {}

    @contextmanager
    def running(self, name: str, command: Sequence[object], state: Path) -> Iterator[Server]:
        options = ["--port", 0, "--state", state, "--device", self._device]
        with Children(self._logs, threads=self._threads) as children:
            yield Server(children.start(name, [*command, *options], silent).report()["url"], state)

    def kept(self, name: str, command: Sequence[object], template: Path | None = None) -> Server:
        """It stays up for later steps. Its state is thrown away, and starts as `template`."""
        if name not in self._kept:
            if len(self._kept) == _MOST_KEPT:
                self._kept.pop(next(iter(self._kept)))[1].close()
            with ExitStack() as stack:
                state = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._scratch)))
                if template:
                    shutil.copytree(template, state, dirs_exist_ok=True)
                server = stack.enter_context(self.running(name, command, state))
                self._kept[name] = server, stack.pop_all()
        self._kept[name] = self._kept.pop(name)  # The last used is the last to go.
        return self._kept[name][0]

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1][1].close()
