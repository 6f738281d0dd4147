"""Every test in this folder that asks for a store runs against both ledgers."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from redis import Redis

from encoderguard import load_encoder
from service.ledger import open_ledger
from service.ledger.interface import SQLITE_FILE
from service.ledger.rows import Snapshot
from tests.harness.processes import redis_server
from tests.harness.service import service_in_thread
from tests.harness.two_towers import two_tower_folder

_AGE_IN_REDIS = """
local fields = redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do
    local reservation = cjson.decode(fields[index + 1])
    reservation.expires_at = reservation.expires_at - ARGV[1]
    redis.call('HSET', KEYS[1], fields[index], cjson.encode(reservation))
end
"""


@dataclass
class Store:
    """Where a ledger is kept: in Redis if there is a URL, and otherwise in SQLite in the folder."""

    folder: Path
    redis: str | None

    @property
    def options(self):
        return ["--redis", self.redis] if self.redis else ["--state", self.folder]

    def open(self):
        return open_ledger(self.folder, self.redis)

    def age_reservations(self, name, seconds):
        """Make an account's reservations as much older as if `seconds` had passed."""
        slot = self.open().account(name).slot
        if self.redis:
            with Redis.from_url(self.redis) as client:
                client.eval(_AGE_IN_REDIS, 1, f"encoderguard:reservations:{slot}", seconds)
            return
        statement = "UPDATE reservations SET expires_at = expires_at - ? WHERE slot = ?"
        with closing(sqlite3.connect(self.folder / SQLITE_FILE, timeout=60)) as database, database:
            database.execute(statement, (seconds, slot))


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def store(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ledger 100%?#")
    if request.param == "sqlite":
        yield Store(folder, None)
        return
    with redis_server(folder) as redis:
        yield Store(folder, redis.url)


@pytest.fixture
def empty_ledger(store):
    """The store's ledger, with all that earlier tests left in it removed."""
    ledger = store.open()
    lists = {name: [] for name, field in Snapshot.model_fields.items() if field.is_required()}
    ledger.replace(lambda _: Snapshot(**lists | {"noise_secret": None}))
    return ledger


@pytest.fixture
def name(request):
    """An account's name that no other test uses."""
    return request.node.name[-100:]


@pytest.fixture(scope="session")
def encoder(bundle):
    return load_encoder(bundle)


@pytest.fixture(scope="session")
def two_towers(tmp_path_factory):
    return load_encoder(two_tower_folder(tmp_path_factory.mktemp("two towers")))


@pytest.fixture
def serving(encoder, tmp_path):
    """A function that starts a service in this process, by default on a SQLite ledger."""
    with ExitStack() as stack:

        def start(ledger=None, *, encoder=encoder, **options):
            ledger = ledger or open_ledger(tmp_path / "own")
            return stack.enter_context(service_in_thread(encoder, ledger, **options))

        yield start


@pytest.fixture
def background():
    """A function that makes a call in another thread, and returns its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
