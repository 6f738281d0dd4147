"""Usage reports by day, account and model, from the ledger's records of purchases."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from service.ledger.account import Account
from service.ledger.interface import Ledger
from service.ledger.period import Period, iso_time
from service.ledger.rows import UNKNOWN_REGISTRATION

# A spreadsheet may read a cell as a formula, a number or a date unless it starts with a letter.
# Of those that do, it converts truth values, and dates such as "May 5".
_NOT_TEXT_IN_A_SPREADSHEET = re.compile(
    r"[\W\d_]|(true|false)$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W*\d[\W\d]*$",
    re.IGNORECASE,
)


class UsageRow(NamedTuple):
    """The images and texts that one account was charged for on one day, of one model."""

    date: str
    account: str
    model: str
    used: int


def usage_by_account(
    ledger: Ledger, period: Period, account: Account | None = None
) -> list[UsageRow]:
    """Return the usage of one account or of all, sorted by date, account and model."""
    if account:
        purchases = [each for each in ledger.purchases(account.slot) if each.day in period]
        names = {account.slot: account.name}
    else:
        purchases = ledger.purchases_in(period)
        names = {slot: name for name, slot in ledger.slots_by_name().items()}
    totals: Counter[tuple[str, str, str]] = Counter()
    for slot, day, model, _, images in purchases:
        if slot in names:  # A restore may have removed the account between the two reads.
            totals[day, names[slot], model] += images
    return [UsageRow(*key, used) for key, used in sorted(totals.items())]


def undated_usage(ledger: Ledger, period: Period, account: Account | None = None) -> dict[str, int]:
    """Return, by account, the usage that may lie in the period but has no recorded day.

    That is what an account bought before its ledger was migrated to keep records of purchases.
    """
    served_at = {each.id: each.served_at for each in ledger.registrations()}
    migrated_on = datetime.fromtimestamp(served_at.get(UNKNOWN_REGISTRATION, 0), UTC).date()
    if period.start and period.start > migrated_on:
        return {}
    undated = ledger.undated_usage().items()
    return {name: used for name, used in undated if account is None or name == account.name}


def describe_missing_usage(ledger: Ledger, period: Period, undated: Mapping[str, int]) -> list[str]:
    """Return a sentence, with no name in it, for each reason why a period's rows may fall short.

    `undated` is the period's `undated_usage`.
    """
    warnings = []
    if undated:
        warnings.append(
            f"{sum(undated.values()):,} more images were bought before the ledger recorded days, "
            "and are in no row. The JSON report lists them by account."
        )
    for restore in ledger.restores():
        start, end = map(iso_time, restore)
        if start[:10] <= period.last_day and period.first_day <= end[:10]:
            warnings.append(f"A restore lost any purchases from {start} to {end}.")
    return warnings


def usage_csv(rows: Iterable[UsageRow]) -> str:
    """Return usage as CSV. A name that a spreadsheet would not keep as text gets a leading `'`.

    The account is quoted and comes first, so that it stays whole in a spreadsheet that splits
    lines at semicolons too.
    """
    text = io.StringIO()
    text.write("account,date,model,used\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(
        (_as_text(row.account), row.date, _as_text(row.model), row.used) for row in rows
    )
    return text.getvalue()


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT_IN_A_SPREADSHEET.match(name) else name
