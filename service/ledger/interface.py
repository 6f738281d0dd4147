"""What a ledger does, whatever stores it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError

MAX_BUDGET = 10**15  # Exact in a double, which is all that Redis's scripts and JSON readers have.
RECEIPT_SECONDS = 7 * 24 * 3600
FREE_REPEATS = 8
RATE_SECONDS = 60


@dataclass(frozen=True)
class Account:
    """`budget` and `used` count images, and `rate_limit` images a minute. None is no limit."""

    name: str
    slot: int
    budget: int | None
    used: int
    revoked: bool
    rate_limit: int | None
    exempt: bool = False
    """From perturbation. Its answers are still marked."""
    coverage: float | None = None
    """The share of buckets that it has filled, where a service has counted them."""
    route: Route | None = None
    """The only one that it may use."""

    @property
    def remaining(self) -> int | None:
        return None if self.budget is None else self.budget - self.used


@dataclass(frozen=True)
class Receipt:
    """Hashes of an `Idempotency-Key` and of its request, by which a repeat is known."""

    key: str
    request: str


@dataclass(frozen=True)
class Lease:
    """One request's claim on a budget, which lapses after `seconds` unless it is renewed."""

    slot: int
    images: int
    seconds: float
    receipt: Receipt | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def reservation(self) -> str:
        """A retry takes over its first attempt's reservation, and so is never blocked by it."""
        return self.receipt.key if self.receipt else self.id

    @property
    def request(self) -> str:
        return self.receipt.request if self.receipt else ""


class Ledger(ABC):
    """Every method is atomic, also between processes. Keys are stored only as hashes."""

    reads_at_once = False
    """Whether a read waits for neither a writer nor a network, and so needs no thread."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """In the order of their slots."""

    @abstractmethod
    def reserve(self, lease: Lease) -> None:
        """Set all of the images aside, or refuse. A receipt's free repeats need none.

        The rate limit is a bucket that holds a minute's images. A request that is larger passes
        when the bucket is full, and leaves it in debt.
        """

    @abstractmethod
    def commit(self, lease: Lease) -> None:
        """Charge the images. After a lapse, only if they still fit beside other reservations."""

    @abstractmethod
    def release(self, lease: Lease) -> None:
        """Leave nothing reserved or charged, even after a call whose outcome is unknown."""

    @abstractmethod
    def renew(self, leases: Sequence[Lease]) -> None:
        """Extend those that have not lapsed."""

    @abstractmethod
    def announce(self, replica: str, revision: str, seconds: float) -> list[str]:
        """List a replica for so many seconds. Returns the revision of each one that is listed."""

    @abstractmethod
    def cover(self, slot: int, grid: str, size: int, buckets: Collection[int]) -> int:
        """Fill some of a grid's `size` buckets. Returns how many the account has filled in all."""

    @abstractmethod
    def noise_secret(self) -> str:
        """Drawn once for the ledger, so that replicas and restarts add the same noise."""

    @abstractmethod
    def ping(self) -> None:
        """Raise `LedgerUnavailableError` if the store does not answer."""

    @abstractmethod
    def _by_name(self, name: str) -> Account | None: ...

    @abstractmethod
    def _by_key(self, key_hash: str) -> Account | None: ...

    @abstractmethod
    def _insert(self, name: str, key_hash: str, budget: int | None, rate_limit: int | None) -> bool:
        """Give a new account the next slot, from 0. False if the name is taken."""

    @abstractmethod
    def _set_key(self, slot: int, key_hash: str | None) -> None: ...

    @abstractmethod
    def _add_budget(self, slot: int, images: int) -> None: ...

    @abstractmethod
    def _set_rate_limit(self, slot: int, rate_limit: int | None) -> None:
        """With a full bucket."""

    @abstractmethod
    def _set_exempt(self, slot: int, exempt: bool) -> None: ...

    @abstractmethod
    def _set_route(self, slot: int, route: Route | None) -> None: ...

    @abstractmethod
    def _clear_coverage(self, slot: int) -> None: ...

    def authenticate(self, key: str) -> Account | None:
        return self._by_key(hash_key(key))

    def account(self, name: str) -> Account:
        check_name(name)
        account = self._by_name(name)
        if account is None:
            raise EncoderGuardError(
                f"There is no account {name!r}. See `keys list`, and check --state or --redis."
            )
        return account

    def create(self, name: str, budget: int | None = None, rate_limit: int | None = None) -> str:
        """Returns the key, which cannot be recovered later."""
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
        """Replace the key, revoked or not. The slot, budget and usage stay."""
        key = new_key()
        self._set_key(self.account(name).slot, hash_key(key))
        return key

    def revoke(self, name: str) -> None:
        self._set_key(self.account(name).slot, None)

    def top_up(self, name: str, images: int) -> None:
        account = self.account(name)
        if account.budget is None:
            raise EncoderGuardError(f"The account {name!r} has no limit, so needs no top-up.")
        _check_budget(images)
        _check_budget(account.budget + images)
        self._add_budget(account.slot, images)

    def limit_rate(self, name: str, rate_limit: int | None) -> None:
        _check_rate_limit(rate_limit)
        self._set_rate_limit(self.account(name).slot, rate_limit)

    def exempt(self, name: str, exempt: bool = True) -> None:
        self._set_exempt(self.account(name).slot, exempt)

    def limit_route(self, name: str, route: Route | None) -> None:
        self._set_route(self.account(name).slot, route)

    def reset_coverage(self, name: str) -> None:
        self._clear_coverage(self.account(name).slot)


def _check_budget(images: int) -> None:
    if not 0 <= images <= MAX_BUDGET:
        raise EncoderGuardError(f"A budget is from 0 to {MAX_BUDGET:,} images, not {images:,}.")


def _check_rate_limit(images: int | None) -> None:
    if images is not None and not 1 <= images <= MAX_BUDGET:
        raise EncoderGuardError(
            f"A rate limit is from 1 to {MAX_BUDGET:,} images a minute, not {images:,}."
        )
