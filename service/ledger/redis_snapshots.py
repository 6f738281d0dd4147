"""Reading and writing a whole ledger in Redis, for a backup or a restore."""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from service.ledger import redis_rows
from service.ledger.period import month_of, today
from service.ledger.redis_rows import (
    ACCOUNT,
    ALERTS_BY_TIME,
    CHANGES,
    COVERAGE,
    DAILY_TOTALS,
    FORMAT_VERSION,
    MONTH_TOTALS,
    PURCHASES,
    READS_AT_ONCE,
    RECEIPT,
    REGISTRATIONS,
    RESERVATIONS,
    RESTORES,
    SECRET,
    SLOT_GRANTS,
    SLOTS_BY_KEY,
    SLOTS_BY_NAME,
    TAKEN_SLOTS,
    VERSION,
)
from service.ledger.rows import CoverageRow, Purchase, ReceiptRow, Snapshot


def read_snapshot(redis: Any) -> Snapshot:
    """Read the whole ledger in short steps, each account at one moment.

    Grants and receipts are read last, so that no slot or charge in the snapshot lacks its own.
    """
    accounts, purchases, coverage = [], [], []
    hashes = redis_rows.read_by_account(
        redis, redis_rows.slots_oldest_first(redis), [ACCOUNT, PURCHASES, COVERAGE]
    )
    for slot, (fields, bought, grids) in hashes:
        accounts.append(redis_rows.parse_account(slot, fields))
        purchases += redis_rows.parse_purchases(slot, bought)
        for grid, digits in grids.items():
            packed = int(digits[::-1], 2).to_bytes((len(digits) + 7) // 8, "little")
            coverage.append(CoverageRow(slot, grid, packed.hex()))
    slots = {account.slot for account in accounts}
    return Snapshot(
        accounts=accounts,
        slot_grants=redis_rows.read_slot_grants(redis),
        purchases=purchases,
        registrations=redis_rows.read_registrations(redis),
        receipts=[receipt for receipt in _read_receipts(redis) if receipt.slot in slots],
        coverage=coverage,
        restores=redis_rows.read_restores(redis),
        noise_secret=redis.get(SECRET),
        changes=redis_rows.parse_changes(redis.lrange(CHANGES, 0, -1))[::-1],
        alerts=redis_rows.read_alerts(redis, redis.zrange(ALERTS_BY_TIME, 0, -1)),
    )


def ledger_keys(redis: Any, snapshot: Snapshot) -> set[str]:
    """Return the ledger's keys, with those that a charge to the snapshot's accounts could add."""
    prefixes = PURCHASES, COVERAGE, RESERVATIONS
    keys = {f"{prefix}{account.slot}" for account in snapshot.accounts for prefix in prefixes}
    keys |= {DAILY_TOTALS, f"{MONTH_TOTALS}{month_of(today())}"}
    return {VERSION, *keys, *redis.scan_iter("encoderguard:*", READS_AT_ONCE)}


def write_snapshot(writes: Any, snapshot: Snapshot) -> None:
    """Queue the commands that store a snapshot in an empty ledger, in the transaction `writes`."""
    writes.set(VERSION, FORMAT_VERSION)
    for account in snapshot.accounts:
        writes.hset(f"{ACCOUNT}{account.slot}", mapping=redis_rows.account_fields(account))
        writes.hset(SLOTS_BY_NAME, account.name, account.slot)
        if account.key_hash:
            writes.hset(SLOTS_BY_KEY, account.key_hash, account.slot)
    for grant in snapshot.slot_grants:
        writes.rpush(SLOT_GRANTS, json.dumps(grant)).sadd(TAKEN_SLOTS, grant.slot)
    _write_purchases(writes, snapshot.purchases)
    for served in snapshot.registrations:
        writes.hset(REGISTRATIONS, served.id, json.dumps(served))
    for slot, key, request, free_repeats, expires_at in snapshot.receipts:
        name = f"{RECEIPT}{slot}:{key}"
        writes.hset(name, mapping={"request": request, "free_repeats": free_repeats})
        writes.expireat(name, int(expires_at))
    for slot, grid, buckets in snapshot.coverage:
        digits = "".join(f"{byte:08b}"[::-1] for byte in bytes.fromhex(buckets))
        writes.hset(f"{COVERAGE}{slot}", grid, digits)
    for restore in snapshot.restores:
        writes.rpush(RESTORES, json.dumps(restore))
    if snapshot.noise_secret:
        writes.set(SECRET, snapshot.noise_secret)
    for change in snapshot.changes:
        redis_rows.write_change(writes, change)
    for alert in snapshot.alerts:
        redis_rows.write_alert(writes, alert)


def _write_purchases(writes: Any, purchases: Sequence[Purchase]) -> None:
    """Queue the commands that store purchases, with their totals by month and by day."""
    by_slot: dict[int, dict[str, int]] = defaultdict(dict)
    by_month: dict[str, Counter[int]] = defaultdict(Counter)
    by_day: Counter[str] = Counter()
    for slot, day, model, registration, images in purchases:
        by_slot[slot][redis_rows.purchase_field(day, model, registration)] = images
        by_month[month_of(day)][slot] += images
        by_day[redis_rows.daily_total_field(day, model)] += images
    for slot, fields in by_slot.items():
        writes.hset(f"{PURCHASES}{slot}", mapping=fields)
    for month, totals in by_month.items():
        writes.zadd(f"{MONTH_TOTALS}{month}", totals)
    if by_day:
        writes.hset(DAILY_TOTALS, mapping=by_day)


def _read_receipts(redis: Any) -> Iterator[ReceiptRow]:
    """Yield every receipt that has not expired."""
    names = sorted(set(redis.scan_iter(f"{RECEIPT}*", READS_AT_ONCE)))
    for start in range(0, len(names), READS_AT_ONCE):
        some, reads = names[start : start + READS_AT_ONCE], redis.pipeline()
        for name in some:
            reads.hmget(name, "request", "free_repeats").ttl(name)
        replies, now = reads.execute(), time.time()
        for name, (request, repeats), seconds in zip(
            some, replies[::2], replies[1::2], strict=True
        ):
            slot, _, key = name.removeprefix(RECEIPT).partition(":")
            if request:  # It may have expired since the scan.
                yield ReceiptRow(int(slot), key, request, int(repeats), now + seconds)
