"""A fault in the harness shows as a failure of some unrelated test, much later."""

import socket
import threading

import pytest

from tests.harness.processes import redis_server
from tests.harness.relay import relay


def test_a_relay_stops_when_an_error_passes_through_it():
    before = set(threading.enumerate())
    with pytest.raises(KeyError), relay(None, None):
        raise KeyError
    assert set(threading.enumerate()) <= before


def test_a_redis_that_cannot_start_says_why(tmp_path, capfd):
    with socket.socket() as occupant:
        occupant.bind(("127.0.0.1", 0))
        with (
            pytest.raises(AssertionError, match="ended with status 1"),
            redis_server(tmp_path, occupant.getsockname()[1]),
        ):
            pass
    assert "Address already in use" in capfd.readouterr().out
