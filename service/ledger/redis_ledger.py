"""The ledger in Redis, for several replicas. Each change is one script, and so atomic."""

import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError, reported_as, summarise
from encoderguard.storage.records import check_version
from service.ledger.errors import (
    BudgetReservedError,
    LedgerUnavailableError,
    OverBudgetError,
    RateLimitedError,
    ReusedKeyError,
)
from service.ledger.interface import (
    FREE_REPEATS,
    RATE_SECONDS,
    RECEIPT_SECONDS,
    Account,
    Lease,
    Ledger,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
_OUTCOME_SECONDS = 15 * 60

_VERSION = "encoderguard:format_version"
_SLOTS_BY_NAME = "encoderguard:slots_by_name"
_SLOTS_BY_KEY = "encoderguard:slots_by_key"
_ACCOUNT = "encoderguard:account:"
_RECEIPT = "encoderguard:receipt:"
_RESERVATIONS = "encoderguard:reservations:"
_OUTCOME = "encoderguard:outcome:"
_REPLICAS = "encoderguard:replicas"
_COVERAGE = "encoderguard:coverage:"
_NOISE_SECRET = "encoderguard:noise_secret"

# Each version only adds keys and fields, so its number is the whole migration.
_UPGRADE = """
local found = tonumber(redis.call('GET', KEYS[1])) or 0
if found < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return found
"""

_INSERT = """
local by_name, by_key = KEYS[1], KEYS[2]
local prefix, name, key_hash, budget, rate_limit = unpack(ARGV)
if redis.call('HEXISTS', by_name, name) == 1 then return 0 end
local slot = redis.call('HLEN', by_name)
redis.call('HSET', by_name, name, slot)
redis.call('HSET', by_key, key_hash, slot)
redis.call('HSET', prefix .. slot, 'name', name, 'key_hash', key_hash, 'budget', budget, 'used', 0,
    'rate_limit', rate_limit)
return 1
"""

_SET_KEY = """
local account, by_key = KEYS[1], KEYS[2]
local slot, key_hash = unpack(ARGV)
redis.call('HDEL', by_key, redis.call('HGET', account, 'key_hash'))
redis.call('HSET', account, 'key_hash', key_hash)
if key_hash ~= '' then redis.call('HSET', by_key, key_hash, slot) end
"""

_ANNOUNCE = """
local now = redis.call('TIME')[1]
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""

# A field for each grid, with a character for each bucket.
_COVER = """
local coverage, account, grid, size = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
local before = redis.call('HGET', coverage, grid) or string.rep('0', size)
local after = before
for place = 3, #ARGV do
    after = after:sub(1, ARGV[place]) .. '1' .. after:sub(ARGV[place] + 2)
end
local _, filled = after:gsub('1', '1')
if after ~= before then
    redis.call('HSET', coverage, grid, after)
    redis.call('HSET', account, 'coverage', filled / size)
end
return filled
"""


class RedisLedger(Ledger):
    def __init__(self, url: str) -> None:
        with reported_as(EncoderGuardError, "--redis must look like redis://HOST:PORT/0"):
            self._redis: Any = redis.Redis.from_url(
                url,
                decode_responses=True,
                socket_timeout=5,
                socket_connect_timeout=5,
                retry=Retry(NoBackoff(), 0),  # A charge that is sent again could count twice.
            )
        try:
            found = self._redis.eval(_UPGRADE, 1, _VERSION, FORMAT_VERSION)
        except redis.RedisError as error:
            raise EncoderGuardError(
                f"Cannot use Redis: {summarise(error)} Check --redis, and that it is running."
            ) from error
        check_version("The ledger in Redis", found, FORMAT_VERSION)
        self._charging = self._redis.register_script(
            Path(__file__).with_name("charging.lua").read_text()
        )
        self._warn_if_forgetful()

    def _warn_if_forgetful(self) -> None:
        try:
            info = self._redis.info()
        except redis.RedisError:
            return  # Some hosts forbid INFO.
        if (
            info.get("aof_enabled") == 0
            or info.get("maxmemory_policy", "noeviction") != "noeviction"
        ):
            logger.warning(
                "This Redis can forget accounts and charges. Run it with --appendonly yes "
                "--appendfsync always --maxmemory-policy noeviction."
            )

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        try:
            yield self._redis
        except redis.RedisError as error:
            # The cause names Redis's address, which is for the log and not for customers.
            logger.error("Redis failed: %s", error)
            raise LedgerUnavailableError from error

    def _run(self, script: str, keys: list[str], arguments: list[str | float]) -> Any:
        with self._connection() as connection:
            return connection.eval(script, len(keys), *keys, *arguments)

    def _read(self, slot: int) -> Account:
        with self._connection() as connection:
            fields = connection.hgetall(f"{_ACCOUNT}{slot}")
        budget, rate_limit = (
            int(fields[limit]) if fields.get(limit) else None for limit in ("budget", "rate_limit")
        )
        used, revoked = int(fields["used"]), not fields["key_hash"]
        name, exempt, route = (
            fields["name"],
            bool(fields.get("exempt")),
            fields.get("route") or None,
        )
        coverage = float(fields["coverage"]) if "coverage" in fields else None
        return Account(name, slot, budget, used, revoked, rate_limit, exempt, coverage, route)

    def _look_up(self, index: str, value: str) -> Account | None:
        with self._connection() as connection:
            slot = connection.hget(index, value)
        return None if slot is None else self._read(int(slot))

    def accounts(self) -> list[Account]:
        with self._connection() as connection:
            return [self._read(slot) for slot in range(connection.hlen(_SLOTS_BY_NAME))]

    def ping(self) -> None:
        with self._connection() as connection:
            connection.ping()

    def _by_name(self, name: str) -> Account | None:
        return self._look_up(_SLOTS_BY_NAME, name)

    def _by_key(self, key_hash: str) -> Account | None:
        return self._look_up(_SLOTS_BY_KEY, key_hash)

    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        limits = ["" if limit is None else str(limit) for limit in (budget, rate_limit)]
        indexes = [_SLOTS_BY_NAME, _SLOTS_BY_KEY]
        return bool(self._run(_INSERT, indexes, [_ACCOUNT, name, key_hash, *limits]))

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        self._run(_SET_KEY, [f"{_ACCOUNT}{slot}", _SLOTS_BY_KEY], [slot, key_hash or ""])

    def _add_budget(self, slot: int, images: int) -> None:
        with self._connection() as connection:
            connection.hincrby(f"{_ACCOUNT}{slot}", "budget", images)

    def _set_rate_limit(self, slot: int, rate_limit: int | None) -> None:
        fields = {"rate_limit": rate_limit or "", "bucket_full_at": ""}
        with self._connection() as connection:
            connection.hset(f"{_ACCOUNT}{slot}", mapping=fields)

    def _set_exempt(self, slot: int, exempt: bool) -> None:
        with self._connection() as connection:
            connection.hset(f"{_ACCOUNT}{slot}", "exempt", "1" if exempt else "")

    def _set_route(self, slot: int, route: Route | None) -> None:
        with self._connection() as connection:
            connection.hset(f"{_ACCOUNT}{slot}", "route", route or "")

    def _clear_coverage(self, slot: int) -> None:
        with self._connection() as connection, connection.pipeline() as pipeline:
            pipeline.delete(f"{_COVERAGE}{slot}").hdel(f"{_ACCOUNT}{slot}", "coverage").execute()

    def cover(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        keys = [f"{_COVERAGE}{slot}", f"{_ACCOUNT}{slot}"]
        return int(self._run(_COVER, keys, [grid, size, *set(buckets)]))

    def noise_secret(self) -> str:
        with self._connection() as connection:
            connection.setnx(_NOISE_SECRET, secrets.token_hex(32))
            return str(connection.get(_NOISE_SECRET))

    def reserve(self, lease: Lease) -> None:
        self._take_step("reserve", lease)

    def commit(self, lease: Lease) -> None:
        self._take_step("commit", lease)

    def release(self, lease: Lease) -> None:
        self._take_step("release", lease)

    def renew(self, leases: Sequence[Lease]) -> None:
        with self._connection() as connection, connection.pipeline(transaction=False) as pipeline:
            for lease in leases:
                self._charging(*_script_inputs("renew", lease), client=pipeline)
            pipeline.execute()

    def announce(self, replica: str, revision: str, seconds: float) -> list[str]:
        listed = self._run(_ANNOUNCE, [_REPLICAS], [f"{revision} {replica}", seconds])
        return [entry.split()[0] for entry in listed]

    def _take_step(self, step: str, lease: Lease) -> None:
        with self._connection():
            reply = self._charging(*_script_inputs(step, lease))
        match reply:
            case ["over", remaining]:
                raise OverBudgetError(lease.images, remaining)
            case ["reserved", remaining, reserved]:
                raise BudgetReservedError(lease.images, remaining, reserved)
            case ["rate", rate_limit, wait]:
                raise RateLimitedError(rate_limit, wait)
            case ["reused"]:
                raise ReusedKeyError
            case ["late"]:
                raise LedgerUnavailableError


def _script_inputs(step: str, lease: Lease) -> tuple[list[str], list[str | float]]:
    keys = [
        f"{_ACCOUNT}{lease.slot}",
        f"{_RESERVATIONS}{lease.slot}",
        f"{_RECEIPT}{lease.slot}:{lease.reservation}",
        f"{_OUTCOME}{lease.id}",
    ]
    terms = [FREE_REPEATS, RECEIPT_SECONDS, RATE_SECONDS, _OUTCOME_SECONDS]
    names = [step, lease.id, lease.reservation, lease.request]
    return keys, [*names, lease.images, lease.seconds, *terms]
