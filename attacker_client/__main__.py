"""The entry point of `python -m attacker_client`, which is the same as `encoderguard steal`."""

from attacker_client.cli import steal
from encoderguard.terminal.application import new_command_group, run

if __name__ == "__main__":
    commands = new_command_group()
    commands.command()(steal)
    run(commands, "python -m attacker_client")
