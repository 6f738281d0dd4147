"""Every test in this folder that asks for a store runs against both ledgers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from encoderguard import load_encoder
from service.ledger import open_ledger
from tests.harness.processes import redis_server
from tests.harness.service import service_in_thread


@dataclass
class Store:
    folder: Path
    redis: str | None

    @property
    def options(self):
        return ["--redis", self.redis] if self.redis else ["--state", self.folder]

    def open(self):
        return open_ledger(self.folder, self.redis)


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger 100%?#")
    if request.param == "sqlite":
        yield Store(folder, None)
        return
    with redis_server(folder) as redis:
        yield Store(folder, redis.url)


@pytest.fixture
def name(request):
    """An account's name that no other test uses."""
    return request.node.name[-100:]


@pytest.fixture(scope="session")
def encoder(bundle):
    return load_encoder(bundle)


@pytest.fixture
def serving(encoder, tmp_path):
    """Starts a service in this process, with a SQLite ledger of its own unless given one."""
    with ExitStack() as stack:

        def start(ledger=None, **options):
            ledger = ledger or open_ledger(tmp_path / "own")
            return stack.enter_context(service_in_thread(encoder, ledger, **options))

        yield start


@pytest.fixture
def background():
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
