"""The layout of a ledger in Redis: its keys, how rows are spelt in them, and whole snapshots."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from service.ledger.rows import (
    AccountRow,
    CoverageRow,
    Purchase,
    ReceiptRow,
    Restore,
    ServedRegistration,
    SlotGrant,
    Snapshot,
)

FORMAT_VERSION = 5

# A name that ends in a colon is followed by an account's slot, or by a lease's id.
VERSION = "encoderguard:format_version"
SLOTS_BY_NAME = "encoderguard:slots_by_name"
SLOTS_BY_KEY = "encoderguard:slots_by_key"
SLOT_GRANTS = "encoderguard:slot_grants"
TAKEN_SLOTS = "encoderguard:taken_slots"
ACCOUNT = "encoderguard:account:"
PURCHASES = "encoderguard:purchases:"
RECEIPT = "encoderguard:receipt:"
RESERVATIONS = "encoderguard:reservations:"
OUTCOME = "encoderguard:outcome:"
COVERAGE = "encoderguard:coverage:"
REGISTRATIONS = "encoderguard:registrations"
REPLICAS = "encoderguard:replicas"
RESTORES = "encoderguard:restores"
NOISE_SECRET = "encoderguard:noise_secret"
WRITE_CHECK = "encoderguard:write_check"

_READS_AT_ONCE = 1_000  # Few enough that a service's requests hardly wait for them.
_ACCOUNT_PARSER = TypeAdapter(AccountRow)


def as_text(fields: Mapping[str, object]) -> dict[str, str]:
    """Spell an account's fields as Redis holds them: "1" for True, and "" for False and None."""
    return {
        name: "1" if value is True else "" if value is False or value is None else str(value)
        for name, value in fields.items()
    }


def account_fields(account: AccountRow) -> dict[str, str]:
    """Return the fields of an account's hash. The slot is in the hash's name."""
    fields = as_text(account._asdict())
    return {name: text for name, text in fields.items() if name != "slot"}


def parse_account(slot: int, fields: Mapping[str, str]) -> AccountRow:
    """Return the account whose hash has these fields."""
    given = {name: text for name, text in fields.items() if text and name in AccountRow._fields}
    return _ACCOUNT_PARSER.validate_python(
        {"slot": slot, "key_hash": None, "budget": None, **given}
    )


def purchase_field(day: str, model: str, registration: str) -> str:
    """Return the field of an account's hash of purchases that counts these images."""
    return json.dumps([day, model, registration])


def parse_purchases(slot: int, fields: Mapping[str, str]) -> list[Purchase]:
    """Return the purchases in an account's hash of them, by day."""
    rows = ((slot, *json.loads(field), int(images)) for field, images in fields.items())
    return sorted(map(Purchase._make, rows))


def read_slot_grants(redis: Any) -> list[SlotGrant]:
    """Return every grant of a slot, oldest first."""
    return [SlotGrant(*json.loads(each)) for each in redis.lrange(SLOT_GRANTS, 0, -1)]


def read_registrations(redis: Any) -> list[ServedRegistration]:
    """Return the registrations that have been served."""
    return [ServedRegistration(*json.loads(each)) for each in redis.hvals(REGISTRATIONS)]


def read_restores(redis: Any) -> list[Restore]:
    """Return the recorded restores, oldest first."""
    return [Restore(*json.loads(each)) for each in redis.lrange(RESTORES, 0, -1)]


def read_accounts(redis: Any) -> list[AccountRow]:
    """Return every account, oldest first."""
    return [parse_account(slot, fields) for slot, (fields,) in _read_by_account(redis, [ACCOUNT])]


def read_snapshot(redis: Any) -> Snapshot:
    """Read the whole ledger in short steps, each account at one moment.

    Grants and receipts are read last, so that no slot or charge in the snapshot lacks its own.
    """
    accounts, purchases, coverage = [], [], []
    for slot, (fields, bought, grids) in _read_by_account(redis, [ACCOUNT, PURCHASES, COVERAGE]):
        accounts.append(parse_account(slot, fields))
        purchases += parse_purchases(slot, bought)
        for grid, digits in grids.items():
            packed = int(digits[::-1], 2).to_bytes((len(digits) + 7) // 8, "little")
            coverage.append(CoverageRow(slot, grid, packed.hex()))
    slots = {account.slot for account in accounts}
    return Snapshot(
        accounts=accounts,
        slot_grants=read_slot_grants(redis),
        purchases=purchases,
        registrations=read_registrations(redis),
        receipts=[receipt for receipt in _read_receipts(redis) if receipt.slot in slots],
        coverage=coverage,
        restores=read_restores(redis),
        noise_secret=redis.get(NOISE_SECRET),
    )


def ledger_keys(redis: Any, snapshot: Snapshot) -> set[str]:
    """Return the ledger's keys, with those that a charge to the snapshot's accounts could add."""
    prefixes = PURCHASES, COVERAGE, RESERVATIONS
    keys = {f"{prefix}{account.slot}" for account in snapshot.accounts for prefix in prefixes}
    return {VERSION, *keys, *redis.scan_iter("encoderguard:*", _READS_AT_ONCE)}


def write_snapshot(writes: Any, snapshot: Snapshot) -> None:
    """Queue the commands that store a snapshot in an empty ledger, in the transaction `writes`."""
    writes.set(VERSION, FORMAT_VERSION)
    for account in snapshot.accounts:
        writes.hset(f"{ACCOUNT}{account.slot}", mapping=account_fields(account))
        writes.hset(SLOTS_BY_NAME, account.name, account.slot)
        if account.key_hash:
            writes.hset(SLOTS_BY_KEY, account.key_hash, account.slot)
    for grant in snapshot.slot_grants:
        writes.rpush(SLOT_GRANTS, json.dumps(grant)).sadd(TAKEN_SLOTS, grant.slot)
    for slot, day, model, registration, images in snapshot.purchases:
        writes.hset(f"{PURCHASES}{slot}", purchase_field(day, model, registration), images)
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
        writes.set(NOISE_SECRET, snapshot.noise_secret)


def _read_by_account(redis: Any, prefixes: Sequence[str]) -> Iterator[tuple[int, list[Any]]]:
    """Yield each account's slot, oldest first, with its hash under each prefix at one moment."""
    held = set(map(int, redis.hvals(SLOTS_BY_NAME)))
    slots = list(dict.fromkeys(each.slot for each in read_slot_grants(redis) if each.slot in held))
    for start in range(0, len(slots), _READS_AT_ONCE):
        some, reads = slots[start : start + _READS_AT_ONCE], redis.pipeline()
        for name in (f"{prefix}{slot}" for slot in some for prefix in prefixes):
            reads.hgetall(name)
        replies = iter(reads.execute())
        yield from ((slot, [next(replies) for _ in prefixes]) for slot in some)


def _read_receipts(redis: Any) -> Iterator[ReceiptRow]:
    names = sorted(set(redis.scan_iter(f"{RECEIPT}*", _READS_AT_ONCE)))
    for start in range(0, len(names), _READS_AT_ONCE):
        some, reads = names[start : start + _READS_AT_ONCE], redis.pipeline()
        for name in some:
            reads.hmget(name, "request", "free_repeats").ttl(name)
        replies, now = reads.execute(), time.time()
        for name, (request, repeats), seconds in zip(
            some, replies[::2], replies[1::2], strict=True
        ):
            slot, _, key = name.removeprefix(RECEIPT).partition(":")
            if request:  # It may have expired since the scan.
                yield ReceiptRow(int(slot), key, request, int(repeats), now + seconds)
