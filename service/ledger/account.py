"""A customer's account, and the values that its limits may take."""

from dataclasses import asdict, dataclass
from typing import Any, Self, TypedDict

from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError
from service.ledger.period import iso_time
from service.ledger.rows import AccountRow

MAX_BUDGET = 10**15  # Exact in a double, which is all that Redis's scripts and JSON readers have.


@dataclass(frozen=True)
class Account:
    """A customer's account, as it was when it was read.

    `budget`, `monthly` and `used` count images, and `rate_limit` images a minute. None means no
    limit.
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
    monthly: int | None = None
    """The quota for each calendar month in UTC."""
    used_this_month: int = 0
    opened_at: float | None = None
    """In seconds since 1970. None if the account is older than the ledger's records."""

    @classmethod
    def of(cls, row: AccountRow, used_this_month: int) -> Self:
        """Return the account that a stored row describes."""
        limits = row.budget, row.used, row.key_hash is None, row.rate_limit, bool(row.exempt)
        other_slots = tuple(map(int, row.other_slots.split()))
        later_fields = other_slots, row.monthly, used_this_month, row.opened_at
        return cls(row.name, row.slot, *limits, row.coverage, row.route, *later_fields)

    def slot_below(self, limit: int) -> int | None:
        """Return the account's first slot that is below `limit`, or None if it has none."""
        return next((slot for slot in (self.slot, *self.other_slots) if slot < limit), None)

    @property
    def remaining(self) -> int | None:
        """The images that the budget and this month's quota both allow. None with neither."""
        limits = (self.budget, self.used), (self.monthly, self.used_this_month)
        return min((max(0, most - used) for most, used in limits if most is not None), default=None)

    def public_fields(self) -> dict[str, Any]:
        """Return the account as `keys list --json` and the admin API give it."""
        opened_at = None if self.opened_at is None else iso_time(self.opened_at)
        return asdict(self) | {"remaining": self.remaining, "opened_at": opened_at}


class AccountSettings(TypedDict, total=False):
    """The fields of an `Account` that an operator sets. None lifts a limit."""

    budget: int | None
    monthly: int | None
    rate_limit: int | None
    exempt: bool
    route: Route | None


def check_settings(settings: AccountSettings) -> None:
    """Refuse a limit that is out of range."""
    for limit, images, least, unit in (
        ("A budget", settings.get("budget"), 0, "images"),
        ("A monthly quota", settings.get("monthly"), 0, "images"),
        ("A rate limit", settings.get("rate_limit"), 1, "images a minute"),
    ):
        if images is not None and not least <= images <= MAX_BUDGET:
            raise EncoderGuardError(
                f"{limit} is from {least} to {MAX_BUDGET:,} {unit}, not {images:,}."
            )
