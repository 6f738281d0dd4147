"""The `keys` commands, which manage the service's accounts."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.table import Table

from encoderguard.api.routes import Route
from encoderguard.errors import EncoderGuardError
from encoderguard.terminal.application import new_command_group
from encoderguard.terminal.options import AsJson
from encoderguard.terminal.output import show, table
from service.ledger import command_line_actor, open_existing_ledger, open_ledger
from service.ledger.account import Account, AccountSettings
from service.ledger.interface import Ledger
from service.settings import DEFAULT_STATE
from workbench.cli import key_reports
from workbench.cli.shared_options import Redis, State

commands = new_command_group("Manage the service's accounts, keys, limits and usage.")

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The account's name.")]


def _open_to_change(state: Path, redis: str | None, *, must_exist: bool = False) -> Ledger:
    """Open the ledger so that its log of changes names the user who runs the command."""
    ledger = open_existing_ledger(state, redis) if must_exist else open_ledger(state, redis)
    return ledger.acting_as(command_line_actor())


def _format_limit(images: int | None) -> str:
    return "no limit" if images is None else f"{images:,}"


@commands.command()
def create(
    account: Name,
    *,
    budget: Annotated[
        int | None,
        typer.Option(help="The most images that the account may buy. By default, no limit."),
    ] = None,
    monthly: Annotated[
        int | None,
        typer.Option(help="The most images in each calendar month, in UTC. By default, no limit."),
    ] = None,
    rate_limit: Annotated[
        int | None, typer.Option(help="The most images a minute. By default, no limit.")
    ] = None,
    exempt: Annotated[
        bool, typer.Option("--exempt", help="Never perturb the account's answers.")
    ] = False,
    route: Annotated[
        Route | None, typer.Option(help="The only route that the account may use.")
    ] = None,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Open an account, and print its key.

    The key is shown this once.

    \b
    Example:
      KEY=$(encoderguard keys create acme --budget 10000)
    """
    ledger = _open_to_change(state, redis)
    key = ledger.create(account, budget, rate_limit, monthly=monthly, exempt=exempt, route=route)
    show(ledger.account(account).public_fields() | {"key": key}, key, as_json=as_json)


@commands.command("list")
def list_accounts(
    *,
    verdict: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Show only the accounts that this verdict traced."),
    ] = None,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Show every account's slot, budget, usage and coverage.

    \b
    Example:
      encoderguard keys list --json
    """
    if not verdict:
        accounts = open_ledger(state, redis).accounts()
        show(
            {"accounts": list(map(Account.public_fields, accounts))},
            [_table(accounts)],
            as_json=as_json,
        )
        return
    from arbitrator.verdicts.verdict import Verdict, verdict_file
    from workbench.operations.naming import OwnersLedger

    naming = OwnersLedger.open(state, redis).name_accounts(Verdict.read(verdict_file(verdict)))
    naming.log_warnings()
    holders = naming.by_slot.values()
    accounts = list(dict.fromkeys(each.account for each in holders if each.account))
    traced = [each.public_fields() for each in holders]
    fields = {"accounts": list(map(Account.public_fields, accounts)), "traced": traced}
    purchases = (sentence for each in holders for sentence in naming.describe_purchases(each))
    show(fields, [_table(accounts), *purchases], as_json=as_json)


def _table(accounts: list[Account]) -> Table:
    rows = [
        [
            account.name,
            ", ".join(map(str, (account.slot, *account.other_slots))),
            _format_limit(account.budget),
            f"{account.used:,}",
            _format_limit(account.monthly),
            f"{account.used_this_month:,}",
            "revoked" if account.revoked else "active",
            _format_limit(account.rate_limit),
            "n/a" if account.coverage is None else f"{account.coverage:.0%}",
            "yes" if account.exempt else "no",
            account.route or "any",
        ]
        for account in accounts
    ]
    header = ["Account", "Slot", "Budget", "Used", "Monthly", "This month", "Key"]
    return table([*header, "Images a minute", "Coverage", "Exempt", "Route"], rows)


@commands.command("set")
def set_limits(
    account: Name,
    *,
    budget: Annotated[
        str | None,
        typer.Option(metavar="N|none", help="The most images in all, those already used included."),
    ] = None,
    monthly: Annotated[
        str | None,
        typer.Option(metavar="N|none", help="The most images in each calendar month, in UTC."),
    ] = None,
    rate_limit: Annotated[
        str | None, typer.Option(metavar="N|none", help="The most images a minute.")
    ] = None,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Set, lower or lift an account's limits. The limits that are not named stay.

    \b
    Example:
      encoderguard keys set acme --budget none --monthly 50000
    """
    settings = AccountSettings()
    if budget is not None:
        settings["budget"] = _parse_limit("--budget", budget)
    if monthly is not None:
        settings["monthly"] = _parse_limit("--monthly", monthly)
    if rate_limit is not None:
        settings["rate_limit"] = _parse_limit("--rate-limit", rate_limit)
    if not settings:
        raise EncoderGuardError("Give the limit to set: --budget, --monthly or --rate-limit.")
    ledger = _open_to_change(state, redis, must_exist=True)
    ledger.update(account, **settings)
    after = ledger.account(account)
    show(after.public_fields(), [_table([after])], as_json=as_json)


def _parse_limit(option: str, text: str) -> int | None:
    try:
        return None if text.lower() == "none" else int(text)
    except ValueError:
        raise EncoderGuardError(
            f"{option} takes a whole number of images or `none`, not {text!r}."
        ) from None


@commands.command()
def revoke(
    account: Name, *, state: State = DEFAULT_STATE, redis: Redis = None, as_json: AsJson = False
) -> None:
    """Stop an account's key from working.

    The account stays, and `rotate` gives it a new key.

    \b
    Example:
      encoderguard keys revoke acme
    """
    ledger = _open_to_change(state, redis)
    ledger.revoke(account)
    show(ledger.account(account).public_fields(), f"Revoked the key of {account}.", as_json=as_json)


@commands.command()
def rotate(
    account: Name, *, state: State = DEFAULT_STATE, redis: Redis = None, as_json: AsJson = False
) -> None:
    """Replace an account's key, and print the new one.

    \b
    Example:
      KEY=$(encoderguard keys rotate acme)
    """
    ledger = _open_to_change(state, redis)
    key = ledger.rotate(account)
    show(ledger.account(account).public_fields() | {"key": key}, key, as_json=as_json)


@commands.command()
def top_up(
    account: Name,
    images: Annotated[int, typer.Argument(metavar="IMAGES", help="How many images to add.")],
    *,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Add to an account's budget.

    \b
    Example:
      encoderguard keys top-up acme 5000
    """
    ledger = _open_to_change(state, redis)
    ledger.top_up(account, images)
    after = ledger.account(account)
    show(
        after.public_fields(),
        f"{account} has {after.remaining:,} images remaining.",
        as_json=as_json,
    )


@commands.command()
def rate_limit(
    account: Name,
    images: Annotated[
        int, typer.Argument(metavar="IMAGES", help="The most images a minute. 0 lifts the limit.")
    ],
    *,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Limit how fast an account may send images.

    \b
    Example:
      encoderguard keys rate-limit acme 600
    """
    ledger = _open_to_change(state, redis)
    ledger.limit_rate(account, images or None)
    after = ledger.account(account)
    text = f"Images a minute for {account}: {_format_limit(after.rate_limit)}."
    show(after.public_fields(), text, as_json=as_json)


@commands.command()
def exempt(
    account: Name,
    *,
    off: Annotated[bool, typer.Option("--off", help="End the exemption.")] = False,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Spare an account the adapter and every defence. Its answers are still marked.

    Embeddings that the account bought before the change will not mix with later ones.

    \b
    Example:
      encoderguard keys exempt acme
    """
    ledger = _open_to_change(state, redis)
    ledger.exempt(account, not off)
    text = f"{account} is {'no longer ' if off else ''}exempt from perturbation."
    show(ledger.account(account).public_fields(), text, as_json=as_json)


@commands.command()
def route(
    account: Name,
    route: Annotated[
        Literal["embeddings", "classify", "any"],
        typer.Argument(help="The only route that the account may use. any lifts the limit."),
    ],
    *,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    as_json: AsJson = False,
) -> None:
    """Limit an account to embeddings, or to a classifier's probabilities.

    \b
    Example:
      encoderguard keys route acme classify
    """
    ledger = _open_to_change(state, redis)
    ledger.limit_route(account, None if route == "any" else route)
    text = f"{account} may use {'any route' if route == 'any' else f'/v1/{route} alone'}."
    show(ledger.account(account).public_fields(), text, as_json=as_json)


@commands.command()
def reset_coverage(
    account: Name, *, state: State = DEFAULT_STATE, redis: Redis = None, as_json: AsJson = False
) -> None:
    """Empty an account's buckets, which ends its noise from coverage.

    \b
    Example:
      encoderguard keys reset-coverage acme
    """
    ledger = _open_to_change(state, redis)
    ledger.reset_coverage(account)
    show(
        ledger.account(account).public_fields(),
        f"Reset the coverage of {account}.",
        as_json=as_json,
    )


commands.command()(key_reports.usage)
commands.command()(key_reports.log)
