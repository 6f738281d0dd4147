"""`arbitrator keys`: the parties who may file claims."""

from typing import Annotated

import typer

from encoderguard.terminal.application import new_commands
from encoderguard.terminal.options import AsJson
from encoderguard.terminal.output import show
from workbench.cli.arbitrator_options import Database
from workbench.cli.server_options import ARBITRATOR_STATE, State

commands = new_commands("Manage the keys of the parties who may file claims.")

Party = Annotated[str, typer.Argument(metavar="PARTY", help="The party's name.")]


@commands.command()
def create(
    party: Party,
    *,
    state: State = ARBITRATOR_STATE,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """Admit a party, and print its key.

    The key is shown this once.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys create acme)
    """
    from arbitrator.storage.registry import Registry

    key = Registry(state, database).create_party(party)
    show({"party": party, "key": key}, key, as_json=as_json)


@commands.command()
def rotate(
    party: Party,
    *,
    state: State = ARBITRATOR_STATE,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """Replace a party's key, and print the new one.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys rotate acme)
    """
    from arbitrator.storage.registry import Registry

    key = Registry(state, database).rotate_key(party)
    show({"party": party, "key": key}, key, as_json=as_json)
