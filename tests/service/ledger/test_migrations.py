"""Ledgers that other releases wrote."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import redis

from encoderguard import EncoderGuardError
from service.ledger import open_ledger
from service.ledger.account import Account
from service.ledger.leases import Lease, Receipt
from tests.harness.ledgers import (
    assert_is_the_frozen_ledger,
    assert_is_the_frozen_ledger_with_alerts,
)
from tests.harness.processes import redis_server

FIXTURES = Path(__file__).parents[2] / "fixtures"


def load_into_redis(server, fixture):
    client = redis.Redis.from_url(server.url)
    for key, value in json.loads((FIXTURES / fixture).read_text()).items():
        if isinstance(value, dict):
            client.hset(key, mapping=value)
        elif isinstance(value, list) and isinstance(value[0], list):
            client.zadd(key, dict(value))
        elif isinstance(value, list):
            (client.sadd if key.endswith("taken_slots") else client.rpush)(key, *value)
        else:
            client.set(key, value)
    return client


def assert_opens_whole(ledger):
    accounts = [Account("acme", 0, 10, 4, False, None), Account("gone", 1, None, 0, True, None)]
    assert ledger.accounts() == accounts
    assert ledger.authenticate("eg_first").name == "acme"
    assert ledger.authenticate("eg_second") is None
    for lease in (Lease(0, 4, 30, Receipt("k", "body")), Lease(0, 6, 30)):
        ledger.reserve(lease)
        ledger.commit(lease)
    assert ledger.account("acme").remaining == 0
    assert [each.images for each in ledger.purchases(0)] == [6]
    assert ledger.undated_usage() == {"acme": 4}
    assert ledger.account("acme").used_this_month == 6
    assert ledger.slot_grants() == [(0, "acme", None, None), (1, "gone", None, None)]
    assert all(2 <= ledger.authenticate(ledger.create(name)).slot < 1000 for name in "abc")
    ledger.exempt("acme")
    assert ledger.fill_buckets(0, "grid", 8, [1, 5]) == 2
    assert ledger.account("acme").exempt is True
    assert ledger.account("acme").coverage == 0.25
    ledger.limit_route("acme", "classify")
    assert ledger.account("acme").route == "classify"


def test_sqlite_opens_revision_0001_and_refuses_a_later_release(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIXTURES / "ledger-0001.sql").read_text())
        assert_opens_whole(open_ledger(tmp_path))
        database.executescript("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(EncoderGuardError, match="Upgrade"):
        open_ledger(tmp_path)


def test_redis_opens_version_1_and_refuses_a_later_release(tmp_path):
    with redis_server(tmp_path) as server:
        client = load_into_redis(server, "redis-ledger-1.json")
        assert_opens_whole(open_ledger(tmp_path, server.url))
        assert client.getset("encoderguard:format_version", 99) == b"6"
        with pytest.raises(EncoderGuardError, match="Upgrade"):
            open_ledger(tmp_path, server.url)
        assert client.get("encoderguard:format_version") == b"99"


@pytest.mark.parametrize("revision", ["0002", "0003"])
def test_sqlite_opens_later_revisions(tmp_path, revision):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIXTURES / f"ledger-{revision}.sql").read_text())
    assert_opens_whole(open_ledger(tmp_path))


@pytest.mark.parametrize(
    ("revision", "check"),
    [("0005", assert_is_the_frozen_ledger), ("0006", assert_is_the_frozen_ledger_with_alerts)],
)
def test_sqlite_opens_revisions_with_purchases(tmp_path, revision, check):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as database:
        database.executescript((FIXTURES / f"ledger-{revision}.sql").read_text())
    check(open_ledger(tmp_path))


@pytest.mark.parametrize(
    ("version", "check"),
    [
        (4, assert_opens_whole),
        (5, assert_is_the_frozen_ledger),
        (6, assert_is_the_frozen_ledger_with_alerts),
    ],
)
def test_redis_opens_later_versions(tmp_path, version, check):
    with redis_server(tmp_path) as server:
        load_into_redis(server, f"redis-ledger-{version}.json")
        check(open_ledger(tmp_path, server.url))
