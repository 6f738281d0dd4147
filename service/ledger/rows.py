"""The rows that a ledger stores, in the same form for SQLite, for Redis and for a backup.

A row's fields are the columns of its SQLite table. A backup stores their values in this order, so
a new field goes last and has a default. Times are seconds since 1970.
"""

import json
from typing import Any, NamedTuple

from pydantic import Field

from encoderguard.api.routes import Route
from encoderguard.storage.records import Record
from service.ledger.period import iso_time

UNKNOWN_REGISTRATION = ""
"""Stands for whatever a ledger served before it kept records, until the time of its migration."""


class AccountRow(NamedTuple):
    """An account with its key's hash, which is None while the key is revoked."""

    slot: int
    name: str
    key_hash: str | None
    budget: int | None
    used: int = 0
    rate_limit: int | None = None
    exempt: bool = False
    coverage: float | None = None
    route: Route | None = None
    other_slots: str = ""
    """The slots that the account was given later, in that order, each followed by a space."""
    key_changed_at: float | None = None
    """When the key was last rotated or revoked, if that was recorded."""
    monthly: int | None = None
    opened_at: float | None = None


class SlotGrant(NamedTuple):
    """The giving of a slot to an account. It outlives the account, so the slot is not reused."""

    slot: int
    account: str
    given_at: float | None
    """None if the slot was given before the ledger kept records."""
    drawn_below: int | None
    """The slot was drawn evenly among the free ones below this. None if it was not drawn."""


class Purchase(NamedTuple):
    """The images that one account was charged for on one day, of one model and registration."""

    slot: int
    day: str
    """The date in UTC, as YYYY-MM-DD."""
    model: str
    registration: str
    """The id of the registration that marked the answers, or empty if they carried no mark."""
    images: int


class DailyTotal(NamedTuple):
    """The purchases of one model on one day, added up over all accounts."""

    date: str
    model: str
    used: int


class ServedRegistration(NamedTuple):
    """A registration that a service has served on this ledger, and when it last did."""

    id: str
    slots: int
    served_at: float


class ReceiptRow(NamedTuple):
    """A charged request, which may be repeated for nothing until the receipt expires."""

    slot: int
    key: str
    request: str
    free_repeats: int
    expires_at: float


class CoverageRow(NamedTuple):
    """The buckets of one grid that an account has filled."""

    slot: int
    grid: str
    buckets: str
    """A bit for each bucket, from the lowest bit of the first byte, in hexadecimal."""


class Restore(NamedTuple):
    """A restore of the ledger, which lost whatever was stored between these two times."""

    backed_up_at: float
    restored_at: float


class Change(NamedTuple):
    """An entry of the log of who changed what. It never holds a key."""

    time: float
    actor: str
    account: str
    """The account's name, or empty for a restore of the whole ledger."""
    action: str
    """`create`, `update`, `top_up`, `rotate`, `revoke`, `reset_coverage`, `close_alert` or
    `restore`."""
    details: str
    """A JSON object with the values that were set."""

    def public_fields(self) -> dict[str, Any]:
        """Return the entry as `keys log --json` and the admin API give it."""
        return self._asdict() | {"time": iso_time(self.time), "details": json.loads(self.details)}


class Alert(NamedTuple):
    """A notice that an account's queries look like a thief's."""

    id: str
    time: float
    account: str
    kind: str
    model: str
    evidence: str
    """What was noticed, in a sentence."""
    figures: str = "{}"
    """A JSON object with the measurements behind the evidence."""
    closed_at: float | None = None
    closed_by: str | None = None
    delivered_at: float | None = None
    """When a webhook accepted the alert."""


class Snapshot(Record):
    """All that a ledger stores, apart from what only open requests and running replicas need."""

    description = "a ledger's snapshot"
    newest_version = 2

    format_version: int = 2
    accounts: list[AccountRow]
    slot_grants: list[SlotGrant]
    """The grants in the order in which they were made."""
    purchases: list[Purchase]
    registrations: list[ServedRegistration]
    receipts: list[ReceiptRow]
    coverage: list[CoverageRow]
    restores: list[Restore]
    noise_secret: str | None
    """What `Ledger.secret` returns, or None if it has not been drawn yet."""
    changes: list[Change] = Field(default_factory=list)
    """The log of changes, oldest first."""
    alerts: list[Alert] = Field(default_factory=list)
