"""A loopback relay in front of a test's server, to make the faults that a network makes."""

from contextlib import contextmanager

from tests.harness.scripted_server import forward, scripted_server


@contextmanager
def relay(target, intercept):
    """`intercept(path, forward)` returns the response to send, or None to drop the connection."""
    with scripted_server(lambda got: intercept(got.path, lambda: forward(got, target))) as server:
        yield server.url
