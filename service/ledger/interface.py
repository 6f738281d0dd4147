"""What a ledger does, whatever stores it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.api.wire import QUOTA_CODE
from encoderguard.errors import ApiError, EncoderGuardError

MAX_BUDGET = 10**15  # Exact in a double, which is all that Redis's scripts and JSON readers have.
RECEIPT_SECONDS = 7 * 24 * 3600
FREE_REPEATS = 8


@dataclass(frozen=True)
class Account:
    """`budget` and `used` count images. A budget of None has no limit."""

    name: str
    slot: int
    budget: int | None
    used: int
    revoked: bool

    @property
    def remaining(self) -> int | None:
        return None if self.budget is None else self.budget - self.used


@dataclass(frozen=True)
class Receipt:
    """Hashes of an `Idempotency-Key` and of its request, by which a repeat is known."""

    key: str
    request: str


class OverBudgetError(ApiError):
    def __init__(self, images: int, remaining: int) -> None:
        message = (
            f"The request has {images:,} image(s), and the account's budget has "
            f"{remaining:,} remaining. Nothing was charged."
        )
        super().__init__(429, QUOTA_CODE, message, headers={"x-should-retry": "false"})


class ReusedKeyError(ApiError):
    def __init__(self) -> None:
        message = "That Idempotency-Key was used with another request. Send a new one."
        super().__init__(409, "idempotency_key_reused", message)


class LedgerUnavailableError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(503, "ledger_unavailable", message, headers={"Retry-After": "2"})


class Ledger(ABC):
    """Every method is atomic, also between processes. Keys are stored only as hashes."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """In the order of their slots."""

    @abstractmethod
    def charge(
        self, slot: int, images: int, receipt: Receipt | None = None, *, dry_run: bool = False
    ) -> None:
        """Spend all of `images`, or raise and spend none. A receipt's repeats are free."""

    @abstractmethod
    def ping(self) -> None:
        """Raise `LedgerUnavailableError` if the store does not answer."""

    @abstractmethod
    def _by_name(self, name: str) -> Account | None: ...

    @abstractmethod
    def _by_key(self, key_hash: str) -> Account | None: ...

    @abstractmethod
    def _insert(self, name: str, budget: int | None, key_hash: str) -> bool:
        """Give a new account the next slot, from 0. False if the name is taken."""

    @abstractmethod
    def _set_key(self, slot: int, key_hash: str | None) -> None: ...

    @abstractmethod
    def _add_budget(self, slot: int, images: int) -> None: ...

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

    def create(self, name: str, budget: int | None = None) -> str:
        """Returns the key, which cannot be recovered later."""
        check_name(name)
        _check_budget(budget or 0)
        key = new_key()
        if not self._insert(name, budget, hash_key(key)):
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


def _check_budget(images: int) -> None:
    if not 0 <= images <= MAX_BUDGET:
        raise EncoderGuardError(f"A budget is from 0 to {MAX_BUDGET:,} images, not {images:,}.")
