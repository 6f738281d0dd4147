"""The ledger's contract, which the SQLite and Redis ledgers both keep.

A request is charged in two steps. `reserve` sets its images aside under a lease, and `commit`
charges them once the answer is ready. If the request fails, `release` frees them.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError

SQLITE_FILE = "ledger.sqlite"  # The SQLite ledger's name in a state folder.
MAX_BUDGET = 10**15  # Exact in a double, which is all that Redis's scripts and JSON readers have.
RECEIPT_SECONDS = 7 * 24 * 3600  # How long a charged request's receipt is kept.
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

    @property
    def remaining(self) -> int | None:
        """The number of images left in the budget, or None if there is no budget."""
        return None if self.budget is None else self.budget - self.used


@dataclass(frozen=True)
class Receipt:
    """The hashes of an Idempotency-Key and of its request's body, which identify a repeat."""

    key_hash: str
    request_hash: str


@dataclass(frozen=True)
class Lease:
    """One request's hold on a part of a budget. It lapses after `seconds` unless it is renewed."""

    slot: int
    images: int
    seconds: float
    receipt: Receipt | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def reservation_name(self) -> str:
        """The name that the reservation is stored under: the receipt's key, or else the id.

        So a retry takes over its first attempt's reservation, and is never blocked by it.
        """
        return self.receipt.key_hash if self.receipt else self.id

    @property
    def request_hash(self) -> str:
        """The hash of the request's body, or empty if the request has no receipt."""
        return self.receipt.request_hash if self.receipt else ""


class Ledger(ABC):
    """The store of accounts, and of what they have reserved and been charged.

    Every method is atomic, also between processes. API keys are stored only as hashes.
    """

    has_nonblocking_reads = False
    """Whether a read waits for neither a writer nor a network, and so needs no thread."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """Return every account, in the order of their slots."""

    @abstractmethod
    def reserve(self, lease: Lease) -> None:
        """Set all of a lease's images aside, or refuse it. A free repeat reserves nothing.

        The rate limit is a token bucket that holds a minute's images. A request that is larger
        passes when the bucket is full, and leaves it in debt.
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
        """Raise `LedgerUnavailableError` if the store does not answer."""

    @abstractmethod
    def _find(self, by: Literal["name", "key_hash"], value: str) -> Account | None:
        """Return the account with this name or key hash, or None if there is none."""

    @abstractmethod
    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        """Add an account in the next slot, counting from 0. Return False if the name is taken."""

    @abstractmethod
    def _set_key(self, slot: int, key_hash: str | None) -> None:
        """Replace an account's key. None revokes it."""

    @abstractmethod
    def _add_budget(self, slot: int, images: int) -> None:
        """Add images to an account's budget."""

    @abstractmethod
    def _set_fields(self, slot: int, **fields: str | int | None) -> None:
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

    def create(self, name: str, budget: int | None = None, rate_limit: int | None = None) -> str:
        """Open an account, and return its API key, which cannot be recovered later."""
        check_name(name)
        _check_budget(budget or 0)
        _check_rate_limit(rate_limit)
        key = new_key()
        if not self._insert(name, hash_key(key), budget, rate_limit):
            raise EncoderGuardError(
                f"The account {name!r} exists. "
                "Use `keys rotate` for a new key, or `keys top-up` for more budget."
            )
        return key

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
