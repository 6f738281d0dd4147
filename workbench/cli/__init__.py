"""The `encoderguard` command.

A command imports heavy libraries only when it runs, so that `--help` answers at once.
"""

from typing import NoReturn

from attacker_client.cli import steal
from encoderguard.terminal.application import new_command_group, run
from workbench.cli import (
    analysis,
    annex,
    arbitrator,
    audit,
    backups,
    cancel,
    check,
    checkpoints,
    claims,
    console,
    defences,
    demo,
    encoders,
    enrolments,
    keys,
    launder,
    probes,
    register,
    reproduce,
    serve,
    uploads,
)

commands = new_command_group(
    "Serve an image encoder under query budgets, steal it, and prove who owns the copy. "
    "Start with `encoderguard demo`."
)
for command in (
    demo.demo,
    encoders.train,
    encoders.embed,
    encoders.evaluate,
    encoders.classifier,
    serve.serve,
    console.console,
    backups.backup,
    backups.restore,
    steal,
    launder.launder,
    defences.emma,
    defences.coverage,
    audit.audit,
    analysis.compare,
    analysis.infer,
    enrolments.enrol,
    register.register,
    annex.lodge,
    probes.probes,
    check.check,
    claims.claim,
    annex.annex,
    cancel.cancel,
    claims.verify,
    enrolments.delete_pool,
    reproduce.reproduce,
):
    commands.command(cls=serve.ServeCommand if command is serve.serve else None)(command)
commands.command("import")(checkpoints.import_)
commands.add_typer(keys.commands, name="keys")
commands.add_typer(uploads.commands, name="uploads")
commands.add_typer(arbitrator.commands, name="arbitrator")


def main() -> NoReturn:
    """Run the command on the process's arguments, and exit with its status."""
    run(commands, "encoderguard")
