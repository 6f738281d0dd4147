"""Running a command, so that a user's mistake is one line and exit status 2."""

import logging
import sys
from typing import NoReturn

import typer

from encoderguard.errors import EncoderGuardError

INTERRUPTED = 130
"""The exit status after Ctrl-C."""
_OUR_PACKAGES = ("encoderguard", "service", "attacker_client", "arbitrator", "workbench")


def new_commands(help_text: str | None = None) -> typer.Typer:
    # Without markup, or `DATA[0:2000]` in a help text would be read as a style.
    return typer.Typer(
        help=help_text, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        # Looked up each time, since progress bars replace the stream while they show.
        sys.stderr.write(f"{prefix}{self.format(record)}\n")


def run(commands: typer.Typer, program: str) -> NoReturn:
    for package in _OUR_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_Notices()], False
        logger.setLevel(logging.INFO)
    try:
        status = commands(args=sys.argv[1:] or ["--help"], prog_name=program, standalone_mode=False)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else program
        _fail(f"{error.format_message()} See `{command} --help`.")
    except EncoderGuardError as error:
        _fail(str(error))
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(f"{place}{error.strerror or error}.")
    sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str) -> NoReturn:
    # A file's name or a server's answer may hold line breaks and terminal codes.
    line = "".join(letter if letter.isprintable() else " " for letter in message)
    print(f"Error: {line}", file=sys.stderr)
    sys.exit(2)
