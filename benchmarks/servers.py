"""The servers under test, each as the processes that its users would run."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks.load import Target

_START_SECONDS = 600


@dataclass
class Server:
    """A running server, with the headers that a request to it needs."""

    url: str
    headers: dict[str, str]
    process: psutil.Process
    peak_mib: float = 0

    def target(self, route: str = "/v1/embeddings") -> Target:
        """Return the address and headers for a JSON request to one route."""
        return Target(self.url + route, self.headers | {"Content-Type": "application/json"})

    def memory_mib(self) -> float:
        """Return the memory of all the server's processes, counting a shared page once."""
        return float(sum(member.memory_full_info().pss for member in self.processes())) / 2**20

    def processes(self) -> list[psutil.Process]:
        """List the server's process and all of its descendants."""
        return [*self.process.children(recursive=True), self.process]

    def pause(self) -> None:
        """Suspend the server. An idle LitServe polls, which would slow the one being measured."""
        for member in self.processes():
            member.suspend()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Let the server run within the context, and pause it afterwards."""
        for member in self.processes():
            member.resume()
        yield
        self.pause()

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Keep `peak_mib` up to date, once a second, within the context."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(1):
                self.peak_mib = max(self.peak_mib, self.memory_mib())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


@contextmanager
def encoderguard(encoder: str, *options: object, checkout: Path | None = None) -> Iterator[Server]:
    """Run `serve` with a key, a budget, the SQLite ledger and the request log.

    The code is that of `checkout`, or else the installed one.
    """
    variables = {"PYTHONPATH": str(checkout.absolute())} if checkout else {}
    program = ["-P", "-m", "workbench"]
    with tempfile.TemporaryDirectory() as state:
        # The checkout makes its own ledger, since an earlier release cannot open a later one's.
        create = [
            *program,
            "keys",
            "create",
            "benchmark",
            "--budget",
            str(10**12),
            "--state",
            state,
        ]
        key = subprocess.check_output([sys.executable, *create], env=_environment(variables))
        command = [*program, "serve", "--encoder", encoder, "--state", state]
        headers = {"Authorization": f"Bearer {key.decode().strip()}"}
        with _running([*command, *options], "/readyz", headers, variables) as server:
            yield server


@contextmanager
def litserve(model: str, *options: object) -> Iterator[Server]:
    """Run LitServe on a timm model, with a key."""
    key = secrets.token_hex(24)
    command = ["-m", "benchmarks.litserve_peer", model, *options]
    with _running(command, "/health", {"X-API-Key": key}, {"LIT_SERVER_API_KEY": key}) as server:
        yield server


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return a child's variables, without the user's settings, which could name a real ledger."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("ENCODERGUARD_")}
    return {**kept, **variables}


@contextmanager
def _running(
    arguments: Sequence[object],
    ready_route: str,
    headers: dict[str, str],
    variables: Mapping[str, str],
) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *map(str, arguments), "--port", str(port)]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=_environment(variables))
        server = Server(f"http://127.0.0.1:{port}", headers, psutil.Process(process.pid))
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(server, ready_route):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    sys.exit(f"{' '.join(command)} did not start:\n{log.read()}")
                time.sleep(0.5)
            yield server
        except Exception:
            log.seek(0)
            print(f"The end of {server.url}'s log:", *log.readlines()[-20:], file=sys.stderr)
            raise
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in server.processes():
                    member.kill()
            process.wait()


def _answers(server: Server, route: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(server.url + route, headers=server.headers, trust_env=False).is_success
    return False
