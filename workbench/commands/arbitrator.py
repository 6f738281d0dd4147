"""`arbitrator`: the commands of whoever runs one."""

import os
from typing import Annotated

import typer

from encoderguard.files import exclusive_use
from encoderguard.terminal.options import AsJson, Device
from encoderguard.terminal.output import show
from encoderguard.terminal.running import new_commands
from workbench.commands.server_options import ARBITRATOR_STATE, Host, Port, State

commands = new_commands("Run the third party that settles claims.")
key_commands = new_commands("Manage the keys of the parties who may file claims.")
commands.add_typer(key_commands, name="keys")

Party = Annotated[str, typer.Argument(metavar="PARTY", help="The party's name.")]

_INTERRUPTED = 130


@commands.command()
def serve(
    *,
    host: Host = "127.0.0.1",
    port: Port = 8001,
    state: State = ARBITRATOR_STATE,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Serve the arbitrator's API, and run its jobs.

    \b
    Example:
      encoderguard arbitrator serve --port 8001
    """
    from encoderguard.api.listening import Listener

    listener = Listener(host, port)
    with exclusive_use(state, "arbitrator"):
        from arbitrator.app import create_app
        from arbitrator.protocol import Arbitrator

        app = create_app(Arbitrator(state, device))
        show({"url": listener.url}, f"Arbitrating on {listener.url}", as_json=as_json)
        try:
            listener.serve(app)
        except KeyboardInterrupt:
            # Python would wait for the running job's thread. The next start resumes that job.
            os._exit(_INTERRUPTED)


@key_commands.command()
def create(party: Party, *, state: State = ARBITRATOR_STATE, as_json: AsJson = False) -> None:
    """Admit a party, and print its key.

    The key is shown this once.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys create acme)
    """
    from arbitrator.registry import Registry

    key = Registry(state).create_party(party)
    show({"party": party, "key": key}, key, as_json=as_json)


@key_commands.command()
def rotate(party: Party, *, state: State = ARBITRATOR_STATE, as_json: AsJson = False) -> None:
    """Replace a party's key, and print the new one.

    \b
    Example:
      KEY=$(encoderguard arbitrator keys rotate acme)
    """
    from arbitrator.registry import Registry

    key = Registry(state).rotate_key(party)
    show({"party": party, "key": key}, key, as_json=as_json)
