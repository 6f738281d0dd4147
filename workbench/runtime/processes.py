"""Running functions in child processes that never outlive their parent."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import writing_to

Result = TypeVar("Result")


class Children(ExitStack):
    """A group of child processes, all killed when the context ends. Their state is throwaway.

    `child.py` is a child's own side, and describes the messages between the two.
    """

    def __init__(self, logs: Path, *, threads: int) -> None:
        """Each child gets `threads` threads, and a log in the folder `logs`."""
        super().__init__()
        with writing_to(logs):
            logs.mkdir(parents=True, exist_ok=True)
        self._logs, self._threads = logs, threads

    def start(
        self, name: str, call: Callable[..., Result], run: RunOptions | None
    ) -> Future[Result]:
        """Start `call(run=run)` in a child. The function and its result must be picklable.

        If the child fails, the future raises its error with the path of its log. Only a server is
        started without `run`.
        """
        log, (connection, theirs) = self._logs / f"{name}.log", Pipe()
        self.enter_context(connection)
        reader = self.enter_context(ThreadPoolExecutor(1))
        with theirs, log.open("w") as stream:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "workbench.runtime.child"],
                stdin=theirs.fileno(),
                stdout=stream,
                stderr=stream,
                env=os.environ | {"OMP_NUM_THREADS": str(self._threads)},
                process_group=0,  # Ctrl-C reaches the parent alone, which then ends the children.
            )
        # The stack unwinds in reverse: the child is killed first, which also ends the reader.
        self.callback(process.wait)
        self.callback(process.kill)
        # The arguments may hold a key, which anyone could read on a command line.
        connection.send_bytes(pickle.dumps((call, run and replace(run, progress=silent))))
        progress = run.progress if run else silent
        return reader.submit(_receive_result, process, connection, log, progress)

    def start_server(self, name: str, serve: Callable[..., None]) -> str:
        """Start `serve(on_ready=...)` in a child, and return the URL that it gives `on_ready`."""
        return str(self.start(name, serve, None).result())


def _receive_result(
    process: subprocess.Popen[bytes], connection: Connection, log: Path, progress: Progress
) -> Any:
    """Pass on a child's progress, and then return its result or raise its error."""
    try:
        kind, content = connection.recv()
        while kind == "progress":
            progress(*content)
            kind, content = connection.recv()
    except (EOFError, OSError):
        status = process.wait()
        kind, content = "error", f"Signal {-status}." if status < 0 else f"Status {status}."
    if kind == "error":
        raise EncoderGuardError(f"The {log.stem} process stopped: {content} See {log}.")
    return content


@contextmanager
def signals_as_interrupts() -> Iterator[None]:
    """Make `kill` and a closed terminal clean up as Ctrl-C does. `nohup` is respected."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
