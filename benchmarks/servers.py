"""The servers under test, each as the processes that its users would run."""

import argparse
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import redis

from benchmarks.load import Target

COMMAND = [sys.executable, "-P", "-m", "workbench"]
"""The `encoderguard` command, run by this interpreter."""

_START_SECONDS = 600


@dataclass
class Server:
    """A running server, with the headers that a request to it needs."""

    url: str
    headers: dict[str, str]
    process: psutil.Process
    peak_mib: float = 0
    upstream: "Server | None" = None
    """The server behind a gateway, which is paused and resumed with it."""

    @property
    def key(self) -> str | None:
        """The bearer key in the headers, if there is one."""
        return self.headers.get("Authorization", "").removeprefix("Bearer ") or None

    def target(self, route: str = "/v1/embeddings") -> Target:
        """Return the address and headers for a JSON request to one route."""
        return Target(self.url + route, self.headers | {"Content-Type": "application/json"})

    def memory_mib(self) -> float:
        """Return the memory of all the server's processes, counting a shared page once."""
        return float(sum(member.memory_full_info().pss for member in self.processes())) / 2**20

    def cpu_seconds(self) -> float:
        """Return the user and system time that the server's own processes have taken so far."""
        return float(sum(sum(member.cpu_times()[:2]) for member in self.processes()))

    def processes(self) -> list[psutil.Process]:
        """List the server's process and all of its descendants."""
        return [*self.process.children(recursive=True), self.process]

    def pause(self) -> None:
        """Suspend the server. An idle LitServe polls, which would slow the one being measured."""
        for member in self._with_upstream():
            member.suspend()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Let the server run within the context, and pause it afterwards."""
        for member in self._with_upstream():
            member.resume()
        yield
        self.pause()

    def _with_upstream(self) -> list[psutil.Process]:
        return self.processes() + (self.upstream.processes() if self.upstream else [])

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


def checkout_path(text: str) -> Path:
    """Read an argument that names a checkout of EncoderGuard."""
    if not Path(text, "service").is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of EncoderGuard.")
    return Path(text)


def encoderguard(
    encoder: str, *options: object, checkout: Path | None = None
) -> AbstractContextManager[Server]:
    """Run `serve` on an encoder."""
    return _serve(["--encoder", encoder, *options], checkout)


@contextmanager
def gateway(upstream: Server, *options: object) -> Iterator[Server]:
    """Run `serve` in front of a running server that has Infinity's format."""
    address = ["--upstream", upstream.target().url, "--upstream-format", "infinity"]
    key = ["--upstream-key", upstream.key] if upstream.key else []
    with _serve([*address, *key, *options], None) as server:
        server.upstream = upstream
        yield server


@contextmanager
def _serve(options: Sequence[object], checkout: Path | None) -> Iterator[Server]:
    """Run `serve` with a key, a budget, the SQLite ledger and the request log.

    The code is that of `checkout`, or else the installed one.
    """
    variables = {"PYTHONPATH": str(checkout.absolute())} if checkout else {}
    with tempfile.TemporaryDirectory() as state:
        # The checkout makes its own ledger, since an earlier release cannot open a later one's.
        create = ["keys", "create", "benchmark", "--budget", str(10**12), "--state", state]
        key = subprocess.check_output([*COMMAND, *create], env=_environment(variables))
        command = [*COMMAND, "serve", "--state", state]
        headers = {"Authorization": f"Bearer {key.decode().strip()}"}
        with _running([*command, *options], "/readyz", headers, variables) as server:
            yield server


def console(*options: object) -> AbstractContextManager[Server]:
    """Run `console` with an admin key."""
    key = secrets.token_hex(24)
    command = [*COMMAND, "console", *options]
    headers = {"Authorization": f"Bearer {key}"}
    return _running(command, "/readyz", headers, {"ENCODERGUARD_ADMIN_KEY": key})


@contextmanager
def litserve(model: str, *options: object) -> Iterator[Server]:
    """Run LitServe on a timm model, with a key."""
    key = secrets.token_hex(24)
    command = [sys.executable, "-m", "benchmarks.litserve_peer", model, *options]
    with _running(command, "/health", {"X-API-Key": key}, {"LIT_SERVER_API_KEY": key}) as server:
        yield server


def infinity(program: Path, model: str, *options: str) -> AbstractContextManager[Server]:
    """Run Infinity on the CPU with a key, by the `infinity_emb` of an environment of its own."""
    key = secrets.token_hex(24)
    command = [program, "v2", "--model-id", model, "--engine", "torch", "--device", "cpu"]
    command += ["--no-bettertransformer", "--no-model-warmup", "--log-level", "warning"]
    command += ["--host", "127.0.0.1", "--url-prefix", "/v1", "--api-key", key, *options]
    variables = {"DO_NOT_TRACK": "1", "PYTHONPATH": ""}
    return _running(command, "/health", {"Authorization": f"Bearer {key}"}, variables)


def instant_upstream() -> AbstractContextManager[Server]:
    """Run a server in Infinity's format that answers at once."""
    return _running([sys.executable, "-m", "benchmarks.instant_upstream"], "/health", {}, {})


@contextmanager
def redis_server(folder: str) -> Iterator[str]:
    """Run a Redis that writes every change to disk, as the manual advises, and yield its URL."""
    port = _free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder]
    command += ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(redis.ConnectionError), redis.Redis("127.0.0.1", port) as client:
                    client.ping()
                    break
                time.sleep(0.1)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            process.kill()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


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
    port = _free_port()
    command = [*map(str, arguments), "--port", str(port)]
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
