"""Real servers for the tests, each on a free loopback port."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import psycopg
import pytest
import redis

ENCODERGUARD = [sys.executable, "-P", "-m", "workbench"]


def unavailable(reason):
    """Skip a test that lacks a tool on a user's machine, and fail it in CI."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Gave up waiting."
        time.sleep(0.05)
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def reporting(*arguments, **options):
    """A command that goes on running after it has printed its JSON, which is `.report`."""
    with running(
        [*ENCODERGUARD, *arguments, "--json"], stdout=subprocess.PIPE, **options
    ) as process:
        process.report = json.loads(process.stdout.readline())
        yield process


@contextmanager
def server(*arguments, **options):
    """`encoderguard serve` or `encoderguard arbitrator serve`, with its address as `.url`."""
    with reporting(*arguments, "--port", 0, **options) as process:
        process.url = process.report["url"]
        yield process


def require_redis():
    if not shutil.which("redis-server"):
        unavailable("redis-server is not installed.")


def redis_answers(url):
    try:
        return redis.Redis.from_url(url, retry=None).ping()
    except redis.RedisError:
        return False


@contextmanager
def redis_server(folder, port=None):
    require_redis()
    port = port or free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", folder]
    command += ["--appendonly", "yes", "--appendfsync", "always"]
    with running(command) as process:  # pytest shows its log beside a failure.
        process.port, process.url = port, f"redis://127.0.0.1:{port}/0"
        wait_until(lambda: redis_answers(process.url) or process.poll() is not None)
        assert process.poll() is None, f"redis-server ended with status {process.returncode}."
        yield process


def postgresql_programs():
    """Find the folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else unavailable("PostgreSQL is not installed.")


def postgresql_answers(url):
    try:
        psycopg.connect(url, connect_timeout=5).close()
    except psycopg.OperationalError:
        return False
    return True


@contextmanager
def postgresql_server(user="arbitrator", password="p@ss/word", database="postgres", port=None):
    """Run PostgreSQL, and yield its URL.

    PostgreSQL refuses to run as root, and pytest's folders are closed to other users, so it gets
    a temporary folder of its own.
    """
    programs, port = postgresql_programs(), port or free_port()
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "user": "nobody" if os.geteuid() == 0 else None}
        if options["user"]:
            shutil.chown(folder, options["user"])
        Path(folder, "password").write_text(password)
        Path(folder, "password").chmod(0o644)
        setup = ["-D", "data", "-U", user, "--pwfile=password", "-A", "scram-sha-256"]
        setup += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run([programs / "initdb", *setup], check=True, **options)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with running(command, **options) as process:
            base = f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{port}"
            try:
                wait_until(lambda: postgresql_answers(f"{base}/postgres") or process.poll())
                with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
                    if database != "postgres":
                        connection.execute(f"CREATE DATABASE {database}")
                yield f"{base}/{database}"
            finally:
                process.send_signal(signal.SIGQUIT)  # Unlike SIGKILL, it ends the children too.
                process.wait(60)
