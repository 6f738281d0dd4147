"""The `keys` commands that report on accounts: their usage, and who changed them."""

import logging
from typing import Annotated

import typer

from encoderguard.errors import EncoderGuardError
from encoderguard.terminal.options import AsJson
from encoderguard.terminal.output import show, table
from service.ledger import open_existing_ledger
from service.ledger.period import Period, iso_time
from service.ledger.usage import describe_missing_usage, undated_usage, usage_by_account, usage_csv
from service.settings import DEFAULT_STATE
from workbench.cli.shared_options import Redis, State

logger = logging.getLogger(__name__)

OneAccount = Annotated[
    str | None, typer.Argument(metavar="[ACCOUNT]", help="One account. By default, all of them.")
]


def usage(
    account: OneAccount = None,
    *,
    start: Annotated[
        str | None, typer.Option("--from", metavar="DATE", help="The first day, as YYYY-MM-DD.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="DATE", help="The last day, which is included.")
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for invoices.")] = False,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Show what accounts were charged for, by day in UTC and by model.

    \b
    Example:
      encoderguard keys usage --from 2026-01-01 --to 2026-01-31 --csv > january.csv
    """
    if as_csv and as_json:
        raise EncoderGuardError("Give --csv or --json, and not both.")
    period, ledger = Period.parse(start, end), open_existing_ledger(state, redis)
    chosen = None if account is None else ledger.account(account)
    rows, undated = usage_by_account(ledger, period, chosen), undated_usage(ledger, period, chosen)
    for warning in (warnings := describe_missing_usage(ledger, period, undated)):
        logger.warning(warning)
    if not rows and not ledger.slots_by_name():
        raise EncoderGuardError("The ledger has no accounts. Check --state or --redis.")
    total = sum(row.used for row in rows)
    fields = {
        "days": [row._asdict() for row in rows],
        "used": total,
        "undated": [{"account": name, "used": used} for name, used in undated.items()],
        "warnings": warnings,
    }
    if as_csv or as_json:
        show(fields, usage_csv(rows).removesuffix("\n") if as_csv else "", as_json=as_json)
        return
    cells = [[row.account, row.date, row.model, f"{row.used:,}"] for row in rows]
    listing = table(["Account", "Date", "Model", "Used"], [*cells, ["Total", "", "", f"{total:,}"]])
    show(fields, [listing] if rows else "No usage is recorded in that period.", as_json=False)


def log(
    account: OneAccount = None,
    *,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many changes to show.")] = 50,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed accounts, with these commands or in the console, newest first.

    \b
    Example:
      encoderguard keys log acme
    """
    ledger = open_existing_ledger(state, redis)
    page = ledger.changes(None if account is None else ledger.account(account).name, 0, last)
    changes = [each.public_fields() for each in page.items]
    cells = [[iso_time(each.time), *each[1:]] for each in page.items]
    listing = table(["Time", "By", "Account", "Action", "Details"], cells)
    count = f"{len(cells):,} of {page.total:,} changes."
    show({"changes": changes, "total": page.total}, [listing, count], as_json=as_json)
