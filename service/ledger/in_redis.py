"""The ledger in Redis, for several replicas. Each change is one script, and so atomic."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from encoderguard.errors import EncoderGuardError, reported_as, summarise
from encoderguard.records import check_version
from service.ledger.interface import (
    FREE_REPEATS,
    RECEIPT_SECONDS,
    Account,
    Ledger,
    LedgerUnavailableError,
    OverBudgetError,
    Receipt,
    ReusedKeyError,
)

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_VERSION = "encoderguard:format_version"
_SLOTS_BY_NAME = "encoderguard:slots_by_name"
_SLOTS_BY_KEY = "encoderguard:slots_by_key"
_ACCOUNT = "encoderguard:account:"
_RECEIPT = "encoderguard:receipt:"

_INSERT = """
local by_name, by_key = KEYS[1], KEYS[2]
local prefix, name, key_hash, budget = unpack(ARGV)
if redis.call('HEXISTS', by_name, name) == 1 then return 0 end
local slot = redis.call('HLEN', by_name)
redis.call('HSET', by_name, name, slot)
redis.call('HSET', by_key, key_hash, slot)
redis.call('HSET', prefix .. slot, 'name', name, 'key_hash', key_hash, 'budget', budget, 'used', 0)
return 1
"""

_SET_KEY = """
local account, by_key = KEYS[1], KEYS[2]
local slot, key_hash = unpack(ARGV)
redis.call('HDEL', by_key, redis.call('HGET', account, 'key_hash'))
redis.call('HSET', account, 'key_hash', key_hash)
if key_hash ~= '' then redis.call('HSET', by_key, key_hash, slot) end
"""

_CHARGE = """
local account, receipt = KEYS[1], KEYS[2]
local images, dry_run, request, free_repeats, seconds = unpack(ARGV)
if receipt then
    local known, repeats = unpack(redis.call('HMGET', receipt, 'request', 'free_repeats'))
    if known and known ~= request then return {'reused', 0} end
    if known and tonumber(repeats) > 0 then
        if dry_run == '0' then redis.call('HINCRBY', receipt, 'free_repeats', -1) end
        return {'ok', 0}
    end
end
local budget, used = unpack(redis.call('HMGET', account, 'budget', 'used'))
if budget ~= '' and used + images > tonumber(budget) then return {'over', budget - used} end
if dry_run == '0' then
    redis.call('HINCRBY', account, 'used', images)
    if receipt then
        redis.call('HSET', receipt, 'request', request, 'free_repeats', free_repeats)
        redis.call('EXPIRE', receipt, seconds)
    end
end
return {'ok', 0}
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
            self._redis.setnx(_VERSION, FORMAT_VERSION)
            check_version(
                "The ledger in Redis", int(self._redis.get(_VERSION) or 0), FORMAT_VERSION
            )
        except redis.RedisError as error:
            raise EncoderGuardError(
                f"Cannot use Redis: {summarise(error)} Check --redis, and that it is running."
            ) from error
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
            raise LedgerUnavailableError("The ledger is unavailable. Try again.") from error

    def _run(self, script: str, keys: list[str], arguments: list[str | int]) -> Any:
        with self._connection() as connection:
            return connection.eval(script, len(keys), *keys, *arguments)

    def _read(self, slot: int) -> Account:
        with self._connection() as connection:
            fields = connection.hgetall(f"{_ACCOUNT}{slot}")
        budget = int(fields["budget"]) if fields["budget"] else None
        return Account(fields["name"], slot, budget, int(fields["used"]), not fields["key_hash"])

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

    def _insert(self, name: str, budget: int | None, key_hash: str) -> bool:
        arguments: list[str | int] = [_ACCOUNT, name, key_hash, "" if budget is None else budget]
        return bool(self._run(_INSERT, [_SLOTS_BY_NAME, _SLOTS_BY_KEY], arguments))

    def _set_key(self, slot: int, key_hash: str | None) -> None:
        self._run(_SET_KEY, [f"{_ACCOUNT}{slot}", _SLOTS_BY_KEY], [slot, key_hash or ""])

    def _add_budget(self, slot: int, images: int) -> None:
        with self._connection() as connection:
            connection.hincrby(f"{_ACCOUNT}{slot}", "budget", images)

    def charge(
        self, slot: int, images: int, receipt: Receipt | None = None, *, dry_run: bool = False
    ) -> None:
        keys = [f"{_ACCOUNT}{slot}"]
        arguments: list[str | int] = [images, int(dry_run)]
        if receipt is not None:
            keys.append(f"{_RECEIPT}{slot}:{receipt.key}")
            arguments += [receipt.request, FREE_REPEATS, RECEIPT_SECONDS]
        outcome, remaining = self._run(_CHARGE, keys, arguments)
        if outcome == "reused":
            raise ReusedKeyError
        if outcome == "over":
            raise OverBudgetError(images, remaining)
