"""The frame around every command: notices on standard error, and a user's mistake as one line."""

import logging
import os
import sys
from typing import NoReturn

import typer

from encoderguard.errors import EncoderGuardError
from encoderguard.terminal.output import show_notice

INTERRUPTED_STATUS = 130
"""The exit status after Ctrl-C."""
_OUR_PACKAGES = ("encoderguard", "service", "attacker_client", "arbitrator", "workbench")


def new_command_group(help_text: str | None = None) -> typer.Typer:
    """Return an empty group of commands, with plain help texts and plain tracebacks."""
    # Markup is off, since Rich would read `DATA[0:2000]` in a help text as a style.
    return typer.Typer(
        help=help_text, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
    )


def run(commands: typer.Typer, program: str) -> NoReturn:
    """Run the command that `sys.argv` names, and exit with its status.

    A user's mistake is printed as one line, and exits with status 2.
    """
    log_to_stderr()
    try:
        status = commands(args=sys.argv[1:] or ["--help"], prog_name=program, standalone_mode=False)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else program
        _fail(_printable(f"{error.format_message()} See `{command} --help`."))
    except (EncoderGuardError, OSError) as error:
        _fail(error_line(error))
    _exit(status if isinstance(status, int) else 0)


def log_to_stderr() -> None:
    """Print what our packages log, from INFO up, as plain lines on standard error."""
    for package in _OUR_PACKAGES:
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_StderrHandler()], False
        logger.setLevel(logging.INFO)


def error_line(error: EncoderGuardError | OSError) -> str:
    """Return the one line that tells a user what went wrong, without the prefix "Error: "."""
    if isinstance(error, EncoderGuardError):
        return _printable(str(error))
    place = f"{error.filename}: " if error.filename else ""
    return _printable(f"{place}{error.strerror or error}.")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        show_notice(f"{prefix}{self.format(record)}")


def _printable(message: str) -> str:
    """Replace line breaks and terminal codes, which a file's name or a server's answer may hold."""
    return "".join(letter if letter.isprintable() else " " for letter in message)


def _fail(line: str) -> NoReturn:
    show_notice(f"Error: {line}")
    _exit(2)


def _exit(status: int) -> NoReturn:
    """Exit, and drop any output that cannot be written, which would make the status 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
