"""Every test in this folder that asks for a store runs against both ledgers."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from service.ledger import open_ledger
from tests.harness.processes import redis_server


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
