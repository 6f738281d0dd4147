"""The ledger's contract, which the SQLite and Redis ledgers both keep.

A request is charged in two steps. `reserve` sets its images aside under a lease, and `commit`
charges them once the answer is ready. If the request fails, `release` frees them.
"""

import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Self

from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError
from service.ledger.errors import AccountGoneError
from service.ledger.rows import (
    AccountRow,
    Purchase,
    Restore,
    ServedRegistration,
    SlotGrant,
    Snapshot,
)
from service.ledger.slots import draw_slots, limits_for_new_account

SQLITE_FILE = "ledger.sqlite"  # The SQLite ledger's name in a state folder.
MAX_BUDGET = 10**15  # Exact in a double, which is all that Redis's scripts and JSON readers have.
RECEIPT_SECONDS = 7 * 24 * 3600  # How long the receipt of a request with a key is kept.
KEYLESS_RECEIPT_SECONDS = 10 * 60
FREE_REPEATS = 8  # How many times a charged request can be repeated for nothing.
RATE_SECONDS = 60  # The period that a rate limit counts images over.


@dataclass(frozen=True)
class Account:
    """A customer's account, as it was when it was read.

    `budget` and `used` count images, and `rate_limit` images a minute. None means no limit.
    """

    name: str
    slot: int
    budget: int | None
    used: int
    revoked: bool
    rate_limit: int | None
    exempt: bool = False
    """Whether the adapter and the defences spare the account. Its answers are still marked."""
    coverage: float | None = None
    """The share of buckets that the account has filled, if a service has counted them."""
    route: Route | None = None
    """The only route that the account may use, or None if it may use both."""
    other_slots: tuple[int, ...] = ()
    """The slots that mark its answers under registrations that have too few slots for `slot`."""

    @classmethod
    def of(cls, row: AccountRow) -> Self:
        """Return the account that a stored row describes."""
        limits = row.budget, row.used, row.key_hash is None, row.rate_limit, bool(row.exempt)
        other_slots = tuple(map(int, row.other_slots.split()))
        return cls(row.name, row.slot, *limits, row.coverage, row.route, other_slots)

    def slot_below(self, limit: int) -> int | None:
        """Return the account's first slot that is below `limit`, or None if it has none."""
        return next((slot for slot in (self.slot, *self.other_slots) if slot < limit), None)

    @property
    def remaining(self) -> int | None:
        """The number of images left in the budget, or None if there is no budget."""
        return None if self.budget is None else self.budget - self.used


@dataclass(frozen=True)
class Receipt:
    """The hashes that identify a repeat of a request: of its Idempotency-Key, and of its body.

    For a request without such a key, both are one hash of the request itself.
    """

    key_hash: str
    request_hash: str
    attempt: Literal["keyed", "first", "retry"] = "keyed"
    """Without a key, only a request that calls itself a retry can be a free repeat."""

    @property
    def seconds(self) -> int:
        """How long the receipt is kept after its request is charged."""
        return RECEIPT_SECONDS if self.attempt == "keyed" else KEYLESS_RECEIPT_SECONDS


@dataclass(frozen=True)
class Lease:
    """One request's hold on a part of a budget. It lapses after `seconds` unless it is renewed.

    Its charge is recorded as a `Purchase` of this `day`, `model` and `registration`.
    """

    slot: int
    images: int
    seconds: float
    receipt: Receipt | None = None
    model: str = ""
    registration: str = ""
    day: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat())
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def reservation_name(self) -> str:
        """The name that the reservation is stored under: the Idempotency-Key's hash, or the id.

        So a retry with a key takes over its first attempt's reservation, and is not blocked by it.
        """
        return self.receipt.key_hash if self.receipt and self.attempt == "keyed" else self.id

    @property
    def request_hash(self) -> str:
        """The hash of the request, or empty if the request has no receipt."""
        return self.receipt.request_hash if self.receipt else ""

    @property
    def attempt(self) -> str:
        """The receipt's kind of attempt, or empty if the request has no receipt."""
        return self.receipt.attempt if self.receipt else ""


class Ledger(ABC):
    """The store of accounts, and of what they have reserved and been charged.

    Every method is atomic, also between processes. API keys are stored only as hashes.
    """

    has_nonblocking_reads = False
    """Whether a read waits for neither a writer nor a network, and so needs no thread."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """Return every account, oldest first."""

    @abstractmethod
    def slot_grants(self) -> list[SlotGrant]:
        """Return every slot that was ever given to an account, oldest first."""

    @abstractmethod
    def purchases(self, slot: int) -> list[Purchase]:
        """Return what an account has been charged for, by day, model and registration."""

    @abstractmethod
    def registrations(self) -> list[ServedRegistration]:
        """Return the registrations that have been served on this ledger."""

    @abstractmethod
    def record_registration(self, served: ServedRegistration) -> None:
        """Record that a registration is being served, so that new accounts get slots within it."""

    @abstractmethod
    def restores(self) -> list[Restore]:
        """Return the restores that `restore` recorded, oldest first."""

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """Read the whole ledger, even while it is in use. Usage and purchases always agree."""

    @abstractmethod
    def replace(self, change: Callable[[Snapshot], Snapshot]) -> None:
        """Replace the whole ledger by what `change` makes of it, even while it is in use.

        `change` is called again if a key or a slot changes meanwhile, so that it misses none.
        """

    @abstractmethod
    def reserve(self, lease: Lease) -> None:
        """Set all of a lease's images aside, or refuse it. A free repeat reserves nothing.

        The rate limit is a token bucket that holds a minute's images. A request that is larger
        passes when the bucket is full, and leaves it in debt.

        A retry without a key empties the reservation of one open attempt at the same request. That
        attempt no longer blocks it, and whichever of the two ends second is a free repeat.
        """

    @abstractmethod
    def commit(self, lease: Lease) -> None:
        """Charge a lease's images. If it has lapsed, they must fit beside other reservations."""

    @abstractmethod
    def release(self, lease: Lease) -> None:
        """Leave nothing reserved or charged for a lease, even after a call of unknown outcome."""

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> None:
        """Extend each lease by its `seconds` from the present, unless it has lapsed."""

    @abstractmethod
    def list_replica(self, replica: str, revision: str, seconds: float) -> list[str]:
        """List a replica for `seconds`, and return the revision of each replica that is listed."""

    @abstractmethod
    def fill_buckets(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        """Mark some of a grid's `size` buckets as filled by an account, and return its total."""

    @abstractmethod
    def noise_secret(self) -> str:
        """Return the ledger's secret, drawn once, so that replicas and restarts add equal noise."""

    @abstractmethod
    def ping(self) -> None:
        """Raise `LedgerUnavailableError` if the store could not record a charge."""

    @abstractmethod
    def _find(self, by: Literal["name", "key_hash"], value: str) -> Account | None:
        """Return the account with this name or key hash, or None if there is none."""

    @abstractmethod
    def _taken_slots(self) -> Collection[int]:
        """Return every slot that was ever given to an account."""

    @abstractmethod
    def _insert(self, account: AccountRow, grant: SlotGrant) -> bool:
        """Add an account and its slot's grant. Return False if the name or the slot is taken."""

    @abstractmethod
    def _add_slot(self, account: Account, grant: SlotGrant) -> None:
        """Give an account another slot, unless that is taken or the account has just got one."""

    @abstractmethod
    def _set_key(self, slot: int, key_hash: str | None) -> None:
        """Replace an account's key, and record when. None revokes it."""

    @abstractmethod
    def _add_budget(self, slot: int, images: int) -> None:
        """Add images to an account's budget."""

    @abstractmethod
    def _set_fields(self, slot: int, **fields: str | float | None) -> None:
        """Set some of an account's stored fields, which have the same names in every store."""

    @abstractmethod
    def _clear_coverage(self, slot: int) -> None:
        """Delete an account's filled buckets, and its share of them."""

    def authenticate(self, key: str) -> Account | None:
        """Return the account that has this API key, or None if the key is unknown or revoked."""
        return self._find("key_hash", hash_key(key))

    def account(self, name: str) -> Account:
        """Return the account of this name, or raise an error that says there is none."""
        check_name(name)
        account = self._find("name", name)
        if account is None:
            raise EncoderGuardError(
                f"There is no account {name!r}. See `keys list`, and check --state or --redis."
            )
        return account

    def create(
        self,
        name: str,
        budget: int | None = None,
        rate_limit: int | None = None,
        *,
        slot: int | None = None,
    ) -> str:
        """Open an account, and return its API key, which cannot be recovered later.

        Its slot is drawn at random. A demo or an experiment, which must be repeatable, gives one.
        """
        check_name(name)
        _check_budget(budget or 0)
        _check_rate_limit(rate_limit)
        key, limits = new_key(), limits_for_new_account(self.registrations())
        given = [] if slot is None else [SlotGrant(slot, name, time.time(), None)]
        for grant in given or self._draw_grants(name, limits):
            row = AccountRow(grant.slot, name, hash_key(key), budget, rate_limit=rate_limit)
            if self._insert(row, grant):
                return key
            if self._find("name", name):
                raise EncoderGuardError(
                    f"The account {name!r} exists. "
                    "Use `keys rotate` for a new key, or `keys top-up` for more budget."
                )
        raise EncoderGuardError(f"The slot for {name!r} is taken.")

    def give_slot_below(self, account: Account, limit: int) -> Account:
        """Give an account a slot below `limit`, unless it has one or none is free. Return it."""
        for grant in self._draw_grants(account.name, [limit]):
            if account.slot_below(limit) is not None:
                break
            self._add_slot(account, grant)
            if (found := self._find("name", account.name)) is None:
                raise AccountGoneError
            account = found
        return account

    def _draw_grants(self, name: str, limits: Sequence[int]) -> Iterator[SlotGrant]:
        for limit in limits:
            for slot in draw_slots(limit, self._taken_slots):
                yield SlotGrant(slot, name, time.time(), limit)

    def rotate(self, name: str) -> str:
        """Give an account a new key, even if revoked, and return it. Its slot and usage stay."""
        key = new_key()
        self._set_key(self.account(name).slot, hash_key(key))
        return key

    def revoke(self, name: str) -> None:
        """Make an account's key invalid. The account stays, and `rotate` gives it a new key."""
        self._set_key(self.account(name).slot, None)

    def top_up(self, name: str, images: int) -> None:
        """Add images to the budget of an account that has one."""
        account = self.account(name)
        if account.budget is None:
            raise EncoderGuardError(f"The account {name!r} has no limit, so needs no top-up.")
        _check_budget(images)
        _check_budget(account.budget + images)
        self._add_budget(account.slot, images)

    def limit_rate(self, name: str, rate_limit: int | None) -> None:
        """Limit an account to so many images a minute, from a full bucket. None is no limit."""
        _check_rate_limit(rate_limit)
        self._set_fields(self.account(name).slot, rate_limit=rate_limit, bucket_full_at=None)

    def exempt(self, name: str, exempt: bool = True) -> None:
        """Exempt an account from the adapter and the defences, or end its exemption."""
        self._set_fields(self.account(name).slot, exempt=exempt)

    def limit_route(self, name: str, route: Route | None) -> None:
        """Limit an account to one route. None lets it use both."""
        self._set_fields(self.account(name).slot, route=route)

    def reset_coverage(self, name: str) -> None:
        """Forget the buckets that an account has filled, in every grid."""
        self._clear_coverage(self.account(name).slot)


def _check_budget(images: int) -> None:
    if not 0 <= images <= MAX_BUDGET:
        raise EncoderGuardError(f"A budget is from 0 to {MAX_BUDGET:,} images, not {images:,}.")


def _check_rate_limit(images: int | None) -> None:
    if images is not None and not 1 <= images <= MAX_BUDGET:
        raise EncoderGuardError(
            f"A rate limit is from 1 to {MAX_BUDGET:,} images a minute, not {images:,}."
        )
