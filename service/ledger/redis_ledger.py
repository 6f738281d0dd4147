"""The ledger in Redis, for replicas on several hosts."""

import json
import logging
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from typing_extensions import override

from encoderguard.errors import EncoderGuardError, reported_as, summarise_error
from encoderguard.storage.records import check_version
from service.ledger import redis_rows, redis_scripts, redis_snapshots
from service.ledger.account import Account
from service.ledger.errors import (
    AccountGoneError,
    BudgetReservedError,
    LedgerUnavailableError,
    OverBudgetError,
    RateLimitedError,
    ReusedKeyError,
)
from service.ledger.interface import Ledger
from service.ledger.leases import FREE_REPEATS, RATE_SECONDS, Lease
from service.ledger.pages import Page
from service.ledger.period import Period
from service.ledger.redis_alerts import RedisAlerts
from service.ledger.redis_rows import (
    ACCOUNT,
    ALERTS,
    CHANGES,
    CHANGES_OF_ACCOUNT,
    COVERAGE,
    DAILY_TOTALS,
    FORMAT_VERSION,
    MONTH_TOTALS,
    OUTCOME,
    PURCHASES,
    RECEIPT,
    REGISTRATIONS,
    REPLICAS,
    RESERVATIONS,
    SECRET,
    SLOT_GRANTS,
    SLOTS_BY_KEY,
    SLOTS_BY_NAME,
    TAKEN_SLOTS,
    VERSION,
    WRITE_CHECK,
)
from service.ledger.rows import (
    AccountRow,
    Change,
    DailyTotal,
    Purchase,
    Restore,
    ServedRegistration,
    SlotGrant,
    Snapshot,
)

logger = logging.getLogger(__name__)

_OUTCOME_SECONDS = 15 * 60  # How long a charge whose reply was lost can still be undone.

_DURABLE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


def _new_client(url: str) -> Any:
    with reported_as(EncoderGuardError, "--redis must look like redis://HOST:PORT/0"):
        return redis.Redis.from_url(
            url,
            decode_responses=True,
            socket_timeout=5,
            socket_connect_timeout=5,
            retry=Retry(NoBackoff(), 0),  # A charge that is sent again could count twice.
        )


class RedisLedger(Ledger):
    """A ledger in one Redis instance. Each change is one command, script or transaction."""

    def __init__(self, url: str) -> None:
        self._url, self._redis = url, _new_client(url)
        keys = [VERSION, SLOTS_BY_NAME, SLOT_GRANTS, TAKEN_SLOTS, REGISTRATIONS, DAILY_TOTALS]
        upgrade = Path(__file__).with_name("redis_upgrade.lua").read_text()
        try:
            arguments = FORMAT_VERSION, time.time(), ACCOUNT, PURCHASES, MONTH_TOTALS
            found = self._redis.eval(upgrade, len(keys), *keys, *arguments)
        except redis.RedisError as error:
            raise EncoderGuardError(
                f"Cannot use Redis: {summarise_error(error)} Check --redis, and that it is running."
            ) from error
        check_version("The ledger in Redis", found, FORMAT_VERSION)
        script = Path(__file__).with_name("redis_charges.lua").read_text()
        self._charge_script = self._redis.register_script(script)
        self.alerts = RedisAlerts(self._connection)
        self._warn_if_not_durable()

    def _warn_if_not_durable(self) -> None:
        """Warn of each setting that lets Redis forget. Some hosts forbid CONFIG, or INFO too."""
        found = {}
        with suppress(redis.RedisError):
            info = self._redis.info()
            found["appendonly"] = "no" if info.get("aof_enabled") == 0 else "yes"
            found["maxmemory-policy"] = info.get("maxmemory_policy", "noeviction")
        with suppress(redis.RedisError):
            found |= self._redis.config_get("*appendfsync*")
        wrong = {name: to for name, to in _DURABLE_SETTINGS.items() if found.get(name, to) != to}
        if wrong:
            options = " ".join(f"--{name} {value}" for name, value in wrong.items())
            logger.warning(f"This Redis can forget accounts and charges. Run it with {options}.")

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

    def _run_logged_script(
        self, script: str, keys: list[str], arguments: list[str | float], change: Change
    ) -> Any:
        """Run a script that calls `log_change()` if it makes the change."""
        keys, arguments = keys + redis_rows.change_keys(change), [*arguments, json.dumps(change)]
        return self._run_script(redis_scripts.LOG_FUNCTION + script, keys, arguments)

    @override
    def accounts(self) -> list[Account]:
        with self._connection() as connection:
            return redis_rows.read_accounts(connection)

    @override
    def slots_by_name(self) -> dict[str, int]:
        with self._connection() as connection:
            return {name: int(slot) for name, slot in connection.hgetall(SLOTS_BY_NAME).items()}

    @override
    def slot_grants(self) -> list[SlotGrant]:
        with self._connection() as connection:
            return redis_rows.read_slot_grants(connection)

    @override
    def purchases(self, slot: int) -> list[Purchase]:
        with self._connection() as connection:
            return redis_rows.parse_purchases(slot, connection.hgetall(f"{PURCHASES}{slot}"))

    @override
    def purchases_in(self, period: Period) -> list[Purchase]:
        with self._connection() as connection:
            return redis_rows.read_purchases(connection, period)

    @override
    def daily_totals(self, period: Period) -> list[DailyTotal]:
        with self._connection() as connection:
            return redis_rows.read_daily_totals(connection, period)

    @override
    def top_accounts(self, month: str, limit: int) -> list[tuple[str, int]]:
        with self._connection() as connection:
            key = f"{MONTH_TOTALS}{month}"
            top = connection.zrevrangebyscore(key, "+inf", "-inf", 0, limit, withscores=True)
            return [(connection.hget(f"{ACCOUNT}{slot}", "name"), int(used)) for slot, used in top]

    @override
    def undated_usage(self) -> dict[str, int]:
        with self._connection() as connection:
            return redis_rows.read_undated_usage(connection)

    @override
    def changes(self, account: str | None, offset: int, limit: int) -> Page[Change]:
        key = CHANGES if account is None else f"{CHANGES_OF_ACCOUNT}{account}"
        with self._connection() as connection:
            entries = connection.lrange(key, offset, offset + limit - 1) if limit else []
            return Page(redis_rows.parse_changes(entries), connection.llen(key))

    @override
    def registrations(self) -> list[ServedRegistration]:
        with self._connection() as connection:
            return redis_rows.read_registrations(connection)

    @override
    def record_registration(self, served: ServedRegistration) -> None:
        with self._connection() as connection:
            connection.hset(REGISTRATIONS, served.id, json.dumps(served))

    @override
    def restores(self) -> list[Restore]:
        with self._connection() as connection:
            return redis_rows.read_restores(connection)

    @override
    def snapshot(self) -> Snapshot:
        with self._connection() as connection:
            return redis_snapshots.read_snapshot(connection)

    @override
    def replace(self, change: Callable[[Snapshot], Snapshot]) -> None:
        def attempt(writes: Any) -> None:
            current = redis_snapshots.read_snapshot(self._redis)
            changed = change(current)
            old_keys = redis_snapshots.ledger_keys(self._redis, current)
            writes.multi()
            writes.unlink(*old_keys)
            redis_snapshots.write_snapshot(writes, changed)

        # A large ledger takes longer to write than a call may, and redis-py starts a transaction
        # again after a timeout, without end.
        with self._connection(), _new_client(self._url) as writer:
            writer.connection_pool.connection_kwargs["socket_timeout"] = None
            writer.transaction(attempt, SLOTS_BY_KEY, SLOT_GRANTS, CHANGES, ALERTS)

    @override
    def ping(self) -> None:
        with self._connection() as connection:
            connection.set(WRITE_CHECK, "", ex=1)

    def _find(self, by: str, value: str) -> Account | None:
        with self._connection() as connection:
            slot = connection.hget(SLOTS_BY_NAME if by == "name" else SLOTS_BY_KEY, value)
            return None if slot is None else redis_rows.read_account(connection, int(slot))

    def _names(self) -> list[str]:
        with self._connection() as connection:
            return list(connection.hkeys(SLOTS_BY_NAME))

    def _taken_slots(self) -> list[int]:
        with self._connection() as connection:
            return list(map(int, connection.smembers(TAKEN_SLOTS)))

    def _insert(self, account: AccountRow, grant: SlotGrant, change: Change) -> bool:
        keys = [f"{ACCOUNT}{account.slot}", SLOTS_BY_NAME, SLOTS_BY_KEY, SLOT_GRANTS, TAKEN_SLOTS]
        fields = [part for pair in redis_rows.account_fields(account).items() for part in pair]
        names = [account.name, account.key_hash or "", json.dumps(grant)]
        arguments: list[str | float] = [account.slot, *names, *fields]
        return bool(self._run_logged_script(redis_scripts.INSERT_ACCOUNT, keys, arguments, change))

    def _add_slot(self, account: Account, grant: SlotGrant) -> None:
        keys = [f"{ACCOUNT}{account.slot}", SLOT_GRANTS, TAKEN_SLOTS]
        others = "".join(f"{slot} " for slot in account.other_slots)
        self._run_script(redis_scripts.ADD_SLOT, keys, [grant.slot, json.dumps(grant), others])

    def _set_key(self, slot: int, key_hash: str | None, change: Change) -> None:
        keys = [f"{ACCOUNT}{slot}", SLOTS_BY_KEY]
        self._run_logged_script(
            redis_scripts.SET_KEY, keys, [slot, key_hash or "", change.time], change
        )

    def _add_budget(self, slot: int, images: int, change: Change) -> bool:
        keys = [f"{ACCOUNT}{slot}"]
        return bool(self._run_logged_script(redis_scripts.ADD_BUDGET, keys, [images], change))

    def _set_fields(self, slot: int, fields: Mapping[str, object], change: Change) -> None:
        with self._connection() as connection, connection.pipeline() as writes:
            writes.hset(f"{ACCOUNT}{slot}", mapping=redis_rows.as_text(fields))
            redis_rows.write_change(writes, change)
            writes.execute()

    def _clear_coverage(self, slot: int, change: Change) -> None:
        with self._connection() as connection, connection.pipeline() as writes:
            writes.delete(f"{COVERAGE}{slot}").hdel(f"{ACCOUNT}{slot}", "coverage")
            redis_rows.write_change(writes, change)
            writes.execute()

    @override
    def fill_buckets(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        keys = [f"{COVERAGE}{slot}", f"{ACCOUNT}{slot}"]
        return int(self._run_script(redis_scripts.FILL_BUCKETS, keys, [grid, size, *set(buckets)]))

    @override
    def secret(self) -> str:
        with self._connection() as connection:
            connection.setnx(SECRET, secrets.token_hex(32))
            return str(connection.get(SECRET))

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
            redis_scripts.LIST_REPLICA, [REPLICAS], [f"{revision} {replica}", seconds]
        )
        return [entry.split()[0] for entry in listed]

    def _run_charge_step(self, step: str, lease: Lease) -> None:
        """Run one step of `redis_charges.lua`, and raise the error for any refusal in its reply."""
        with self._connection():
            reply = self._charge_script(*_script_inputs(step, lease))
        match reply:
            case ["over", remaining, month]:
                raise OverBudgetError(lease.images, remaining, month)
            case ["reserved", remaining, reserved, month]:
                raise BudgetReservedError(lease.images, remaining, reserved, month)
            case ["rate", rate_limit, wait]:
                raise RateLimitedError(rate_limit, wait)
            case ["reused"]:
                raise ReusedKeyError
            case ["gone"]:
                raise AccountGoneError
            case ["late"]:
                raise LedgerUnavailableError


def _script_inputs(step: str, lease: Lease) -> tuple[list[str], list[str | float]]:
    """Return the KEYS and ARGV with which `redis_charges.lua` runs a step for a lease."""
    receipt = lease.receipt
    keys = [
        f"{ACCOUNT}{lease.slot}",
        f"{RESERVATIONS}{lease.slot}",
        f"{RECEIPT}{lease.slot}:{receipt.key_hash if receipt else lease.id}",
        f"{PURCHASES}{lease.slot}",
        f"{OUTCOME}{lease.id}",
        f"{MONTH_TOTALS}{lease.month}",
        DAILY_TOTALS,
    ]
    purchase = redis_rows.purchase_field(lease.day, lease.model, lease.registration)
    names = [step, lease.id, lease.reservation_name, lease.request_hash, lease.attempt, purchase]
    limits = [FREE_REPEATS, receipt.seconds if receipt else 0, RATE_SECONDS, _OUTCOME_SECONDS]
    totals = lease.slot, lease.month, redis_rows.daily_total_field(lease.day, lease.model)
    return keys, [*names, lease.images, lease.seconds, *limits, *totals]
