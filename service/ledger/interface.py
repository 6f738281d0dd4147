"""The ledger's contract, which the SQLite and Redis ledgers both keep.

A request is charged in two steps. `reserve` sets its images aside under a lease, and `commit`
charges them once the answer is ready. If the request fails, `release` frees them.
"""

import copy
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Literal, Self, Unpack

from encoderguard.api.keys import check_name, hash_key, new_key
from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError
from service.ledger.account import Account, AccountSettings, check_settings
from service.ledger.alerts import AlertStore
from service.ledger.errors import AccountExistsError, AccountGoneError, NoAccountError
from service.ledger.leases import Lease
from service.ledger.pages import Page
from service.ledger.period import Period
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
from service.ledger.slots import draw_slots, limits_for_new_account

SQLITE_FILE = "ledger.sqlite"  # The SQLite ledger's name in a state folder.


class Ledger(ABC):
    """The store of accounts, and of what they have reserved and been charged.

    Every method is atomic, also between processes. API keys are stored only as hashes.
    """

    has_nonblocking_reads = False
    """Whether a read waits for neither a writer nor a network, and so needs no thread."""
    alerts: AlertStore
    actor = "Python"
    """Who the log names for the changes that are made through this object."""

    @abstractmethod
    def accounts(self) -> list[Account]:
        """Return every account, oldest first."""

    @abstractmethod
    def slots_by_name(self) -> dict[str, int]:
        """Return the slot of every account, by its name."""

    @abstractmethod
    def slot_grants(self) -> list[SlotGrant]:
        """Return every slot that was ever given to an account, oldest first."""

    @abstractmethod
    def purchases(self, slot: int) -> list[Purchase]:
        """Return what an account has been charged for, by day, model and registration."""

    @abstractmethod
    def purchases_in(self, period: Period) -> list[Purchase]:
        """Return what all accounts were charged for in a period, in any order."""

    @abstractmethod
    def daily_totals(self, period: Period) -> list[DailyTotal]:
        """Return all accounts' usage in a period, sorted by day and model."""

    @abstractmethod
    def top_accounts(self, month: str, limit: int) -> list[tuple[str, int]]:
        """Return the names and usage of the accounts that bought most in a month, as YYYY-MM."""

    @abstractmethod
    def undated_usage(self) -> dict[str, int]:
        """Return, by name, what accounts bought before the ledger kept records of purchases."""

    @abstractmethod
    def changes(self, account: str | None, offset: int, limit: int) -> Page[Change]:
        """Return a page of the log of changes to one account or to all, newest first."""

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

        `change` is called again if an account or an alert changes meanwhile, and so misses none.
        """

    @abstractmethod
    def reserve(self, lease: Lease) -> None:
        """Set all of a lease's images aside, or refuse it. A free repeat reserves nothing.

        The images must fit the budget and the month's quota, beside the other reservations.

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
    def secret(self) -> str:
        """Return the ledger's secret, which is drawn once and shared by replicas and restarts.

        The defences' noise, the salts of lodged lists and the webhook's default secret are derived
        from it. Its stored names mention only the noise.
        """

    @abstractmethod
    def ping(self) -> None:
        """Raise `LedgerUnavailableError` if the store could not record a charge."""

    @abstractmethod
    def _find(self, by: Literal["name", "key_hash"], value: str) -> Account | None:
        """Return the account with this name or key hash, or None if there is none."""

    @abstractmethod
    def _names(self) -> list[str]:
        """Return the name of every account, in any order."""

    @abstractmethod
    def _taken_slots(self) -> Collection[int]:
        """Return every slot that was ever given to an account."""

    @abstractmethod
    def _insert(self, account: AccountRow, grant: SlotGrant, change: Change) -> bool:
        """Add an account and its slot's grant. Return False if the name or the slot is taken."""

    @abstractmethod
    def _add_slot(self, account: Account, grant: SlotGrant) -> None:
        """Give an account another slot, unless that is taken or the account has just got one."""

    @abstractmethod
    def _set_key(self, slot: int, key_hash: str | None, change: Change) -> None:
        """Replace an account's key, and record when. None revokes it."""

    @abstractmethod
    def _add_budget(self, slot: int, images: int, change: Change) -> bool:
        """Add images to an account's budget. Return False if it has none."""

    @abstractmethod
    def _set_fields(self, slot: int, fields: Mapping[str, object], change: Change) -> None:
        """Set some of an account's stored fields, which have the same names in every store."""

    @abstractmethod
    def _clear_coverage(self, slot: int, change: Change) -> None:
        """Delete an account's filled buckets, and its share of them."""

    def acting_as(self, actor: str) -> Self:
        """Return a view of this ledger whose changes are logged as those of `actor`."""
        view = copy.copy(self)
        view.actor = actor
        return view

    def _change(self, name: str, action: str, **details: object) -> Change:
        """Return the log's entry for a change, which a store writes together with the change."""
        return Change(time.time(), self.actor, name, action, json.dumps(details))

    def authenticate(self, key: str) -> Account | None:
        """Return the account that has this API key, or None if the key is unknown or revoked."""
        return self._find("key_hash", hash_key(key))

    def account(self, name: str) -> Account:
        """Return the account of this name, or raise an error that says there is none."""
        check_name(name)
        account = self._find("name", name)
        if account is None:
            raise NoAccountError(
                f"There is no account {name!r}. See `keys list`, and check --state or --redis."
            )
        return account

    def search_accounts(self, text: str, offset: int, limit: int) -> Page[Account]:
        """Return a page of the accounts whose names hold the text in any case, sorted by name."""
        wanted = text.casefold()
        matches = sorted(name for name in self._names() if wanted in name.casefold())
        matches.sort(key=str.casefold)
        found = (self._find("name", name) for name in matches[offset : offset + limit])
        return Page([account for account in found if account], len(matches))

    def create(
        self,
        name: str,
        budget: int | None = None,
        rate_limit: int | None = None,
        *,
        monthly: int | None = None,
        exempt: bool = False,
        route: Route | None = None,
        slot: int | None = None,
    ) -> str:
        """Open an account, and return its API key, which cannot be recovered later.

        Its slot is drawn at random. A demo or an experiment, which must be repeatable, gives one.
        """
        check_name(name)
        settings = AccountSettings(
            budget=budget, monthly=monthly, rate_limit=rate_limit, exempt=exempt, route=route
        )
        check_settings(settings)
        key, limits = new_key(), limits_for_new_account(self.registrations())
        given = [] if slot is None else [SlotGrant(slot, name, time.time(), None)]
        for grant in given or self._draw_grants(name, limits):
            row = AccountRow(grant.slot, name, hash_key(key), opened_at=grant.given_at, **settings)
            if self._insert(row, grant, self._change(name, "create", **settings)):
                return key
            if self._find("name", name):
                raise AccountExistsError(
                    f"The account {name!r} exists. "
                    "Choose another name, or rotate its key or set its limits."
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
        self._set_key(self.account(name).slot, hash_key(key), self._change(name, "rotate"))
        return key

    def revoke(self, name: str) -> None:
        """Make an account's key invalid. The account stays, and `rotate` gives it a new key."""
        self._set_key(self.account(name).slot, None, self._change(name, "revoke"))

    def top_up(self, name: str, images: int) -> None:
        """Add images to the budget of an account that has one."""
        account = self.account(name)
        check_settings({"budget": images})
        check_settings({"budget": (account.budget or 0) + images})
        if not self._add_budget(account.slot, images, self._change(name, "top_up", images=images)):
            raise EncoderGuardError(
                f"The account {name!r} has no limit on its total, so needs no top-up. "
                "`keys set` gives it a budget, or another monthly quota."
            )

    def update(self, name: str, **settings: Unpack[AccountSettings]) -> None:
        """Change some of an account's settings at once.

        A limit may go below what is already used. A new rate limit starts from a full bucket.
        """
        check_settings(settings)
        slot = self.account(name).slot
        fields = {**settings, "bucket_full_at": None} if "rate_limit" in settings else settings
        if settings:
            self._set_fields(slot, fields, self._change(name, "update", **settings))

    def limit_rate(self, name: str, rate_limit: int | None) -> None:
        """Limit an account to so many images a minute. None is no limit."""
        self.update(name, rate_limit=rate_limit)

    def exempt(self, name: str, exempt: bool = True) -> None:
        """Exempt an account from the adapter and the defences, or end its exemption."""
        self.update(name, exempt=exempt)

    def limit_route(self, name: str, route: Route | None) -> None:
        """Limit an account to one route. None lets it use both."""
        self.update(name, route=route)

    def reset_coverage(self, name: str) -> None:
        """Forget the buckets that an account has filled, in every grid."""
        self._clear_coverage(self.account(name).slot, self._change(name, "reset_coverage"))
