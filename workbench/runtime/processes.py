"""Running our own commands as child processes that never outlive their parent."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress

_PROGRESS_LINE = re.compile(r"(.+): (\d+)/(\d+)")


class Child:
    """One command, run with `--json`. Its standard error goes to a log and to `progress`."""

    def __init__(
        self, arguments: Sequence[object], log: Path, env: Mapping[str, str], progress: Progress
    ) -> None:
        self._log = log
        self._last_line = self._report = ""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workbench.runtime.child", *map(str, arguments), "--json"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=env,
            text=True,
            errors="replace",
            process_group=0,  # Ctrl-C reaches the parent alone, which then ends the rest.
        )
        self._reader = threading.Thread(
            target=self._follow, args=(self._process.stderr, progress), daemon=True
        )
        self._reader.start()

    def _follow(self, stream: IO[str], progress: Progress) -> None:
        with self._log.open("w", buffering=1) as log:
            for line in stream:
                log.write(line)
                self._last_line = line.strip()
                if match := _PROGRESS_LINE.fullmatch(self._last_line):
                    progress(match[1], int(match[2]), int(match[3]))

    def report(self) -> dict[str, Any]:
        """Wait for its JSON: a server prints that when it is ready, and others when done."""
        if not self._report and self._process.stdout:
            self._report = self._process.stdout.readline()
        if self._report:
            return dict(json.loads(self._report))
        status = self._process.wait()
        self._reader.join()
        cause = self._last_line.removeprefix("Error: ") if status > 0 else f"Signal {-status}."
        raise EncoderGuardError(f"The {self._log.stem} process stopped: {cause} See {self._log}.")

    def stop(self) -> None:
        with self._process:
            self._process.kill()
            self._reader.join()


def own_settings() -> list[str]:
    """The user's variables, which could point a command that we run at a real ledger."""
    return [name for name in os.environ if name.startswith("ENCODERGUARD_")]


class Children(ExitStack):
    """Stops every child on leaving. Their state is throwaway, so they are simply killed."""

    def __init__(self, logs: Path, *, threads: int) -> None:
        super().__init__()
        logs.mkdir(parents=True, exist_ok=True)
        self._logs = logs
        inherited = {name: os.environ[name] for name in os.environ.keys() - own_settings()}
        self._env = inherited | {"OMP_NUM_THREADS": str(threads)}

    def start(
        self, name: str, arguments: Sequence[object], progress: Progress, *, key: str | None = None
    ) -> Child:
        """`key` goes through the environment, since anyone can read a command line."""
        env = self._env | ({"ENCODERGUARD_KEY": key} if key else {})
        child = Child(arguments, self._logs / f"{name}.log", env, progress)
        self.callback(child.stop)
        return child


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """So that `kill` and a closed terminal clean up as Ctrl-C does. `nohup` is respected."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
