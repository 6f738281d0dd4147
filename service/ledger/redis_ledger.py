"""The ledger in Redis, for replicas on several hosts."""

import logging
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from typing_extensions import override

from encoderguard.errors import EncoderGuardError, reported_as, summarise_error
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
_OUTCOME_SECONDS = 15 * 60  # How long a charge whose reply was lost can still be undone.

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

# Each version only adds keys and fields, so raising the number is the whole migration.
_UPGRADE_SCRIPT = """
local found = tonumber(redis.call('GET', KEYS[1])) or 0
if found < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return found
"""

_INSERT_SCRIPT = """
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

_SET_KEY_SCRIPT = """
local account, by_key = KEYS[1], KEYS[2]
local slot, key_hash = unpack(ARGV)
redis.call('HDEL', by_key, redis.call('HGET', account, 'key_hash'))
redis.call('HSET', account, 'key_hash', key_hash)
if key_hash ~= '' then redis.call('HSET', by_key, key_hash, slot) end
"""

_LIST_REPLICA_SCRIPT = """
local now = redis.call('TIME')[1]
redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""

# An account's coverage is a hash with a field for each grid, and a 0 or a 1 for each bucket.
_FILL_BUCKETS_SCRIPT = """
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
    """A ledger in one Redis instance. Each change is one command, script or transaction."""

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
            found = self._redis.eval(_UPGRADE_SCRIPT, 1, _VERSION, FORMAT_VERSION)
        except redis.RedisError as error:
            raise EncoderGuardError(
                f"Cannot use Redis: {summarise_error(error)} Check --redis, and that it is running."
            ) from error
        check_version("The ledger in Redis", found, FORMAT_VERSION)
        script = Path(__file__).with_name("redis_charges.lua").read_text()
        self._charge_script = self._redis.register_script(script)
        self._warn_if_not_durable()

    def _warn_if_not_durable(self) -> None:
        try:
            info = self._redis.info()
        except redis.RedisError:
            return  # Some hosts forbid INFO.
        can_evict = info.get("maxmemory_policy", "noeviction") != "noeviction"
        if can_evict or info.get("aof_enabled") == 0:
            logger.warning(
                "This Redis can forget accounts and charges. Run it with --appendonly yes "
                "--appendfsync always --maxmemory-policy noeviction."
            )

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        """Yield the client, and turn its errors into `LedgerUnavailableError`."""
        try:
            yield self._redis
        except redis.RedisError as error:
            # The cause names Redis's address, which is for the log and not for customers.
            logger.error("Redis failed: %s", error)
            raise LedgerUnavailableError from error

    def _run_script(self, script: str, keys: list[str], arguments: list[str | float]) -> Any:
        with self._connection() as connection:
            return connection.eval(script, len(keys), *keys, *arguments)

    def _read_account(self, slot: int) -> Account:
        with self._connection() as connection:
            fields = connection.hgetall(f"{_ACCOUNT}{slot}")
        return Account(
            name=fields["name"],
            slot=slot,
            budget=int(fields["budget"]) if fields.get("budget") else None,
            used=int(fields["used"]),
            revoked=not fields["key_hash"],
            rate_limit=int(fields["rate_limit"]) if fields.get("rate_limit") else None,
            exempt=bool(fields.get("exempt")),
            coverage=float(fields["coverage"]) if "coverage" in fields else None,
            route=fields.get("route") or None,
        )

    @override
    def accounts(self) -> list[Account]:
        with self._connection() as connection:
            return [self._read_account(slot) for slot in range(connection.hlen(_SLOTS_BY_NAME))]

    @override
    def ping(self) -> None:
        with self._connection() as connection:
            connection.ping()

    def _find(self, by: str, value: str) -> Account | None:
        with self._connection() as connection:
            slot = connection.hget(_SLOTS_BY_NAME if by == "name" else _SLOTS_BY_KEY, value)
        return None if slot is None else self._read_account(int(slot))

    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        limits = ["" if limit is None else str(limit) for limit in (budget, rate_limit)]
        indexes = [_SLOTS_BY_NAME, _SLOTS_BY_KEY]
        return bool(self._run_script(_INSERT_SCRIPT, indexes, [_ACCOUNT, name, key_hash, *limits]))

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        self._run_script(
            _SET_KEY_SCRIPT, [f"{_ACCOUNT}{slot}", _SLOTS_BY_KEY], [slot, key_hash or ""]
        )

    def _add_budget(self, slot: int, images: int) -> None:
        with self._connection() as connection:
            connection.hincrby(f"{_ACCOUNT}{slot}", "budget", images)

    def _set_fields(self, slot: int, **fields: str | int | None) -> None:
        # Redis holds only strings: "1" stands for True, and the empty one for False and None.
        stored = {name: "1" if value is True else value or "" for name, value in fields.items()}
        with self._connection() as connection:
            connection.hset(f"{_ACCOUNT}{slot}", mapping=stored)

    def _clear_coverage(self, slot: int) -> None:
        with self._connection() as connection, connection.pipeline() as pipeline:
            pipeline.delete(f"{_COVERAGE}{slot}").hdel(f"{_ACCOUNT}{slot}", "coverage").execute()

    @override
    def fill_buckets(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        keys = [f"{_COVERAGE}{slot}", f"{_ACCOUNT}{slot}"]
        return int(self._run_script(_FILL_BUCKETS_SCRIPT, keys, [grid, size, *set(buckets)]))

    @override
    def noise_secret(self) -> str:
        with self._connection() as connection:
            connection.setnx(_NOISE_SECRET, secrets.token_hex(32))
            return str(connection.get(_NOISE_SECRET))

    @override
    def reserve(self, lease: Lease) -> None:
        self._run_charge_step("reserve", lease)

    @override
    def commit(self, lease: Lease) -> None:
        self._run_charge_step("commit", lease)

    @override
    def release(self, lease: Lease) -> None:
        self._run_charge_step("release", lease)

    @override
    def renew(self, leases: Sequence[Lease]) -> None:
        with self._connection() as connection, connection.pipeline(transaction=False) as pipeline:
            for lease in leases:
                self._charge_script(*_script_inputs("renew", lease), client=pipeline)
            pipeline.execute()

    @override
    def list_replica(self, replica: str, revision: str, seconds: float) -> list[str]:
        listed = self._run_script(
            _LIST_REPLICA_SCRIPT, [_REPLICAS], [f"{revision} {replica}", seconds]
        )
        return [entry.split()[0] for entry in listed]

    def _run_charge_step(self, step: str, lease: Lease) -> None:
        """Run one step of `redis_charges.lua`, and raise the error for any refusal in its reply."""
        with self._connection():
            reply = self._charge_script(*_script_inputs(step, lease))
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
    """Return the KEYS and ARGV with which `redis_charges.lua` runs a step for a lease."""
    keys = [
        f"{_ACCOUNT}{lease.slot}",
        f"{_RESERVATIONS}{lease.slot}",
        f"{_RECEIPT}{lease.slot}:{lease.reservation_name}",
        f"{_OUTCOME}{lease.id}",
    ]
    constants = [FREE_REPEATS, RECEIPT_SECONDS, RATE_SECONDS, _OUTCOME_SECONDS]
    names = [step, lease.id, lease.reservation_name, lease.request_hash]
    return keys, [*names, lease.images, lease.seconds, *constants]
