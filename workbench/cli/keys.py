"""The `keys` commands, which manage the service's accounts."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.table import Table

from encoderguard.api.routes import Route
from encoderguard.terminal.application import new_command_group
from encoderguard.terminal.options import AsJson
from encoderguard.terminal.output import show, table
from service.ledger import open_ledger
from service.settings import DEFAULT_STATE
from workbench.cli.shared_options import Redis, State

if TYPE_CHECKING:
    from service.ledger.interface import Account

commands = new_command_group("Manage the service's accounts, keys and budgets.")

Name = Annotated[str, typer.Argument(metavar="ACCOUNT", help="The account's name.")]


def _fields(account: "Account") -> dict[str, object]:
    return asdict(account) | {"remaining": account.remaining}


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
    ledger = open_ledger(state, redis)
    key = ledger.create(account, budget, rate_limit)
    if exempt:
        ledger.exempt(account)
    if route:
        ledger.limit_route(account, route)
    show(_fields(ledger.account(account)) | {"key": key}, key, as_json=as_json)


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
        show({"accounts": list(map(_fields, accounts))}, [_table(accounts)], as_json=as_json)
        return
    from arbitrator.verdicts.verdict import Verdict, verdict_file
    from workbench.operations.naming import OwnersLedger

    naming = OwnersLedger.open(state, redis).name_accounts(Verdict.read(verdict_file(verdict)))
    naming.log_warnings()
    holders = naming.by_slot.values()
    accounts = list(dict.fromkeys(each.account for each in holders if each.account))
    traced = [each.public_fields() for each in holders]
    fields = {"accounts": list(map(_fields, accounts)), "traced": traced}
    purchases = (sentence for each in holders for sentence in naming.describe_purchases(each))
    show(fields, [_table(accounts), *purchases], as_json=as_json)


def _table(accounts: list["Account"]) -> Table:
    rows = [
        [
            account.name,
            ", ".join(map(str, (account.slot, *account.other_slots))),
            _format_limit(account.budget),
            f"{account.used:,}",
            "revoked" if account.revoked else "active",
            _format_limit(account.rate_limit),
            "n/a" if account.coverage is None else f"{account.coverage:.0%}",
            "yes" if account.exempt else "no",
            account.route or "any",
        ]
        for account in accounts
    ]
    header = ["Account", "Slot", "Budget", "Used", "Key", "Images a minute", "Coverage", "Exempt"]
    return table([*header, "Route"], rows)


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
    ledger = open_ledger(state, redis)
    ledger.revoke(account)
    show(_fields(ledger.account(account)), f"Revoked the key of {account}.", as_json=as_json)


@commands.command()
def rotate(
    account: Name, *, state: State = DEFAULT_STATE, redis: Redis = None, as_json: AsJson = False
) -> None:
    """Replace an account's key, and print the new one.

    \b
    Example:
      KEY=$(encoderguard keys rotate acme)
    """
    ledger = open_ledger(state, redis)
    key = ledger.rotate(account)
    show(_fields(ledger.account(account)) | {"key": key}, key, as_json=as_json)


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
    ledger = open_ledger(state, redis)
    ledger.top_up(account, images)
    after = ledger.account(account)
    show(_fields(after), f"{account} has {after.remaining:,} images remaining.", as_json=as_json)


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
    ledger = open_ledger(state, redis)
    ledger.limit_rate(account, images or None)
    after = ledger.account(account)
    text = f"Images a minute for {account}: {_format_limit(after.rate_limit)}."
    show(_fields(after), text, as_json=as_json)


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
    ledger = open_ledger(state, redis)
    ledger.exempt(account, not off)
    text = f"{account} is {'no longer ' if off else ''}exempt from perturbation."
    show(_fields(ledger.account(account)), text, as_json=as_json)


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
    ledger = open_ledger(state, redis)
    ledger.limit_route(account, None if route == "any" else route)
    text = f"{account} may use {'any route' if route == 'any' else f'/v1/{route} alone'}."
    show(_fields(ledger.account(account)), text, as_json=as_json)


@commands.command()
def reset_coverage(
    account: Name, *, state: State = DEFAULT_STATE, redis: Redis = None, as_json: AsJson = False
) -> None:
    """Empty an account's buckets, which ends its noise from coverage.

    \b
    Example:
      encoderguard keys reset-coverage acme
    """
    ledger = open_ledger(state, redis)
    ledger.reset_coverage(account)
    show(_fields(ledger.account(account)), f"Reset the coverage of {account}.", as_json=as_json)
