"""Running functions in child processes that never outlive their parent."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path
from typing import Generic, TypeVar

from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress, silent
from encoderguard.run_options import RunOptions

Result = TypeVar("Result", covariant=True)


class Child(Generic[Result]):
    """A process that runs one function, and writes its standard error to a log.

    `child.py` is the process's own side, and describes the messages between the two. A
    server is started without `run`.
    """

    def __init__(
        self, call: Callable[..., object], log: Path, threads: int, run: RunOptions | None
    ) -> None:
        self._log = log
        self._result: Future[Result] = Future()
        self._connection, theirs = Pipe()
        with theirs, log.open("w") as stream:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "workbench.runtime.child"],
                stdin=theirs.fileno(),
                stdout=stream,
                stderr=stream,
                env=os.environ | {"OMP_NUM_THREADS": str(threads)},
                process_group=0,  # Ctrl-C reaches the parent alone, which then ends the children.
            )
        # The arguments may hold a key, which anyone could read on a command line.
        self._connection.send_bytes(pickle.dumps((call, run and replace(run, progress=silent))))
        progress = run.progress if run else silent
        self._reader = threading.Thread(target=self._read, args=[progress], daemon=True)
        self._reader.start()

    def result(self) -> Result:
        """Wait for the function's result, or raise its error with the path of its log."""
        return self._result.result()

    def stop(self) -> None:
        """Kill the process, and wait for it to end."""
        self._process.kill()
        self._process.wait()
        self._reader.join()
        self._connection.close()

    def _read(self, progress: Progress) -> None:
        try:
            kind, content = self._connection.recv()
            while kind == "progress":
                progress(*content)
                kind, content = self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            kind, content = "error", f"Signal {-status}." if status < 0 else f"Status {status}."
        except Exception as error:
            self._result.set_exception(error)
            return
        if kind == "result":
            self._result.set_result(content)
        else:
            message = f"The {self._log.stem} process stopped: {content} See {self._log}."
            self._result.set_exception(EncoderGuardError(message))


class Children(ExitStack):
    """A group of child processes, all killed when the context ends. Their state is throwaway."""

    def __init__(self, logs: Path, *, threads: int) -> None:
        """Each child gets `threads` threads, and a log in the folder `logs`."""
        super().__init__()
        logs.mkdir(parents=True, exist_ok=True)
        self._logs, self._threads = logs, threads

    def start(self, name: str, call: Callable[..., Result], run: RunOptions) -> Child[Result]:
        """Start `call(run=run)` in a child. The function and its result must be picklable."""
        child: Child[Result] = Child(call, self._logs / f"{name}.log", self._threads, run)
        self.callback(child.stop)
        return child

    def start_server(self, name: str, serve: Callable[..., None]) -> str:
        """Start `serve(on_ready=...)` in a child, and return the URL that it gives `on_ready`."""
        child: Child[str] = Child(serve, self._logs / f"{name}.log", self._threads, None)
        self.callback(child.stop)
        return child.result()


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
