"""The `encoderguard` command."""

from typing import NoReturn

from attacker_client.command import steal
from encoderguard.terminal.running import new_commands, run
from workbench.commands import (
    analysis,
    arbitrator,
    audit,
    claims,
    classifiers,
    defences,
    demo,
    encoders,
    enrolments,
    importing,
    keys,
    laundering,
    register,
    reproduce,
    serve,
)

commands = new_commands(
    "Serve an image encoder under query budgets, steal it, and prove who owns the copy. "
    "Start with `encoderguard demo`."
)
for command in (
    demo.demo,
    encoders.train,
    encoders.embed,
    encoders.evaluate,
    classifiers.classifier,
    serve.serve,
    steal,
    laundering.launder,
    defences.emma,
    defences.coverage,
    audit.audit,
    analysis.compare,
    analysis.infer,
    enrolments.enrol,
    register.register,
    claims.claim,
    claims.verify,
    enrolments.delete_pool,
    reproduce.reproduce,
):
    commands.command()(command)
commands.command("import")(importing.import_)
commands.add_typer(keys.commands, name="keys")
commands.add_typer(arbitrator.commands, name="arbitrator")


def main() -> NoReturn:
    run(commands, "encoderguard")
