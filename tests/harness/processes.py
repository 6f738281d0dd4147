"""Real servers for the tests, each on a free loopback port."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
import redis

ENCODERGUARD = [sys.executable, "-P", "-m", "workbench"]


def unavailable(reason):
    """Skips on a user's machine. CI must have everything."""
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


@contextmanager
def server(*arguments, **options):
    """`encoderguard serve` or `encoderguard arbitrator serve`, with its address as `.url`."""
    command = [*ENCODERGUARD, *arguments, "--port", 0, "--json"]
    with running(command, stdout=subprocess.PIPE, **options) as process:
        process.report = json.loads(process.stdout.readline())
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
