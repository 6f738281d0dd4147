"""Starting the embedding service or an arbitrator on a free loopback port."""

from collections.abc import Iterator
from contextlib import contextmanager

from encoderguard.api.listener import Listener
from service.app import create_app
from service.lifecycle import Service

_LOOPBACK, _ANY_FREE_PORT = "127.0.0.1", 0


@contextmanager
def service_in_thread(service: Service) -> Iterator[str]:
    """Serve an assembled service from a thread of this process, and yield its URL."""
    listener = Listener(_LOOPBACK, _ANY_FREE_PORT)
    with listener.serving_in_thread(create_app(service)):
        yield listener.url
