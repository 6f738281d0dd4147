"""The layout of a ledger in Redis: its keys, and how rows are read from and written to them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from service.ledger.account import Account
from service.ledger.period import Period, month_of, today
from service.ledger.rows import (
    AccountRow,
    Alert,
    Change,
    DailyTotal,
    Purchase,
    Restore,
    ServedRegistration,
    SlotGrant,
)

FORMAT_VERSION = 6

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
SECRET = "encoderguard:noise_secret"  # `Ledger.secret`, which keys more than the noise.
WRITE_CHECK = "encoderguard:write_check"

# Totals of the purchases, which each charge keeps up, for the quotas and the reports.
MONTH_TOTALS = "encoderguard:month_totals:"  # With YYYY-MM: slots, scored by their images.
DAILY_TOTALS = "encoderguard:daily_totals"  # A hash from "YYYY-MM-DD MODEL" to images.

CHANGES = "encoderguard:changes"  # A list, newest first.
CHANGES_OF_ACCOUNT = "encoderguard:changes_of:"  # With a name: that account's part of the list.

# The alerts are a hash by id. Its indexes are sets of ids, scored by time.
ALERTS = "encoderguard:alerts"
ALERTS_BY_TIME = "encoderguard:alerts_by_time"
ALERTS_OF_ACCOUNT = "encoderguard:alerts_of:"  # With a name.
OPEN_ALERTS = "encoderguard:open_alerts"
UNDELIVERED_ALERTS = "encoderguard:undelivered_alerts"

READS_AT_ONCE = 1_000  # Few enough that a service's requests hardly wait for them.
_PURCHASE_HASHES_AT_ONCE = 20  # Each can have hundreds of fields.
_ACCOUNT_PARSER = TypeAdapter(AccountRow)

# Returns, as JSON, the fields of each hash of purchases whose day is from ARGV[1] to ARGV[2].
_PURCHASES_SCRIPT = """
local hashes = {}
for position, key in ipairs(KEYS) do
    local fields, kept = redis.call('HGETALL', key), {}
    for index = 1, #fields, 2 do
        local day = fields[index]:sub(3, 12)
        if ARGV[1] <= day and day <= ARGV[2] then kept[fields[index]] = fields[index + 1] end
    end
    hashes[position] = kept
end
return cjson.encode(hashes)
"""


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


def daily_total_field(day: str, model: str) -> str:
    """Return the field of `DAILY_TOTALS` that counts a model's images on a day."""
    return f"{day} {model}"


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


def read_accounts(redis: Any) -> list[Account]:
    """Return every account, oldest first."""
    hashes = read_by_account(redis, slots_oldest_first(redis), [ACCOUNT])
    rows = [parse_account(slot, fields) for slot, (fields,) in hashes]
    totals = dict(redis.zrange(f"{MONTH_TOTALS}{month_of(today())}", 0, -1, withscores=True))
    return [Account.of(row, int(totals.get(str(row.slot), 0))) for row in rows]


def read_account(redis: Any, slot: int) -> Account | None:
    """Return the account that has this slot, or None if there is none."""
    reads = redis.pipeline().hgetall(f"{ACCOUNT}{slot}")
    fields, used_this_month = reads.zscore(f"{MONTH_TOTALS}{month_of(today())}", slot).execute()
    return Account.of(parse_account(slot, fields), int(used_this_month or 0)) if fields else None


def read_daily_totals(redis: Any, period: Period) -> list[DailyTotal]:
    """Return all accounts' usage in a period, sorted by day and model."""
    fields = redis.hgetall(DAILY_TOTALS).items()
    totals = (DailyTotal._make((*field.split(" ", 1), int(used))) for field, used in fields)
    return sorted(total for total in totals if total.date in period)


def read_purchases(redis: Any, period: Period) -> list[Purchase]:
    """Return the purchases in a period, from the accounts that bought in its months."""
    months = {month_of(total.date) for total in read_daily_totals(redis, period)}
    buyers = (slot for each in months for slot in redis.zrange(f"{MONTH_TOTALS}{each}", 0, -1))
    slots = list(set(map(int, buyers)))
    purchases = []
    for start in range(0, len(slots), _PURCHASE_HASHES_AT_ONCE):
        some = slots[start : start + _PURCHASE_HASHES_AT_ONCE]
        keys = [f"{PURCHASES}{slot}" for slot in some]
        days = period.first_day, period.last_day
        replies = json.loads(redis.eval(_PURCHASES_SCRIPT, len(keys), *keys, *days))
        for slot, fields in zip(some, replies, strict=True):
            purchases += parse_purchases(slot, fields)
    return purchases


def read_undated_usage(redis: Any) -> dict[str, int]:
    """Return, by name, what accounts bought before the ledger kept records of purchases."""
    slots = [grant.slot for grant in read_slot_grants(redis) if grant.given_at is None]
    undated = {}
    for _, (fields, bought) in read_by_account(redis, slots, [ACCOUNT, PURCHASES]):
        if fields and (used := int(fields["used"]) - sum(map(int, bought.values()))) > 0:
            undated[fields["name"]] = used
    return undated


def parse_changes(entries: Sequence[str]) -> list[Change]:
    """Return the changes in some entries of a log's list."""
    return [Change(*json.loads(entry)) for entry in entries]


def change_keys(change: Change) -> list[str]:
    """Return the lists that a change is pushed on."""
    return [CHANGES, f"{CHANGES_OF_ACCOUNT}{change.account}"]


def write_change(writes: Any, change: Change) -> None:
    """Queue the commands that log a change, in the transaction `writes`."""
    for key in change_keys(change):
        writes.lpush(key, json.dumps(change))


def read_alerts(redis: Any, ids: Sequence[str]) -> list[Alert]:
    """Return the alerts that have these ids, in their order."""
    return [Alert(*json.loads(each)) for each in redis.hmget(ALERTS, ids) if each] if ids else []


def write_alert(writes: Any, alert: Alert) -> None:
    """Queue the commands that store an alert and index it, in the transaction `writes`."""
    writes.hset(ALERTS, alert.id, json.dumps(alert))
    is_open = alert.closed_at is None
    for index, belongs in (
        (ALERTS_BY_TIME, True),
        (f"{ALERTS_OF_ACCOUNT}{alert.account}", True),
        (OPEN_ALERTS, is_open),
        (UNDELIVERED_ALERTS, is_open and alert.delivered_at is None),
    ):
        if belongs:
            writes.zadd(index, {alert.id: alert.time})
        else:
            writes.zrem(index, alert.id)


def slots_oldest_first(redis: Any) -> list[int]:
    """Return the slots under which accounts are stored, in the order in which they were opened."""
    held = set(map(int, redis.hvals(SLOTS_BY_NAME)))
    return list(dict.fromkeys(each.slot for each in read_slot_grants(redis) if each.slot in held))


def read_by_account(
    redis: Any, slots: Sequence[int], prefixes: Sequence[str]
) -> Iterator[tuple[int, list[Any]]]:
    """Yield each slot with its account's hash under each prefix, all read at one moment."""
    for start in range(0, len(slots), READS_AT_ONCE):
        some, reads = slots[start : start + READS_AT_ONCE], redis.pipeline()
        for name in (f"{prefix}{slot}" for slot in some for prefix in prefixes):
            reads.hgetall(name)
        replies = iter(reads.execute())
        yield from ((slot, [next(replies) for _ in prefixes]) for slot in some)
