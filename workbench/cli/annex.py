"""The commands that tie a verdict to a customer: `lodge` before a claim, and `annex` after it."""

from pathlib import Path
from typing import Annotated

import typer

from encoderguard.errors import EncoderGuardError
from encoderguard.reports.wording import counted, exact_time
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from service.settings import DEFAULT_STATE
from workbench.cli.shared_options import ArbitratorUrl, Redis, State
from workbench.cli.verdict_text import describe_annex, lodged_fields


def lodge(
    *,
    url: ArbitratorUrl,
    key: options.Key,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder that collects the receipts.")
    ] = Path("lodgings"),
    force: Annotated[
        bool, typer.Option("--force", help="Lodge even if the last list is not from this ledger.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Have an arbitrator date a hash of your service's list of slots and accounts.

    A later claim can then prove that a traced slot was already that customer's. The arbitrator
    learns no name. Run it daily: a list that has not changed is not lodged again.

    \b
    Example:
      encoderguard lodge --state service --url http://127.0.0.1:8001 --key $KEY
    """
    from arbitrator.client import ArbitratorClient
    from workbench.operations.lodging import lodge_list
    from workbench.operations.naming import OwnersLedger

    ledger = OwnersLedger.open(state, redis).ledger
    with ArbitratorClient(url, key) as client:
        lodged = lodge_list(client, ledger, out, force=force)
    what = f"list of {counted(lodged.slots, 'slot')}"
    when = exact_time(lodged.receipt.created_at)
    text = f"Lodged the {what} at {when}." if lodged.is_new else f"No change since {when}."
    fields = lodged.receipt.model_dump(mode="json")
    fields |= {"slots": lodged.slots, "new": lodged.is_new, "receipt": str(lodged.path)}
    show(fields, f"{text} The receipt is {lodged.path}", as_json=as_json)


def annex(
    verdict: Annotated[
        Path, typer.Argument(metavar="VERDICT", help="The folder or verdict that `claim` wrote.")
    ],
    *,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Add your statement of who was traced, and what they bought, to a claim's report.

    `claim` does this itself if it can read the service's ledger. Nothing is sent anywhere.

    \b
    Example:
      encoderguard annex case --state service
    """
    from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict, verdict_file
    from workbench.operations.annex.record import ANNEX_FILE
    from workbench.operations.annex.writing import add_annex
    from workbench.operations.naming import OwnersLedger

    path = verdict_file(verdict)
    saved = Verdict.read(path)
    if path.name != VERDICT_FILE:
        raise EncoderGuardError(f"Copy {path} into a folder of its own, as {VERDICT_FILE}.")
    if not saved.traced:
        raise EncoderGuardError(f"{path} traces no slot, so an annex would have nobody to name.")
    naming = OwnersLedger.open(state, redis).name_accounts(saved)
    if not naming.names_anyone:
        raise EncoderGuardError(f"No account can be named. {naming.warnings[0]}")
    naming.log_warnings()
    names = add_annex(saved, naming, path.parent, force=force)
    fields = {"annex": str(path.with_name(ANNEX_FILE)), "accounts": list(map(lodged_fields, names))}
    show(fields, describe_annex(names, path.parent), as_json=as_json)
