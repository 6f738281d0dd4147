"""The printing of results on standard output, and the formatting of their numbers."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from encoderguard.errors import WriteError
from encoderguard.storage.files import writing_to

_UNLIMITED_WIDTH = 10_000


class _LostKeyError(WriteError):
    """A new API key that could not be printed, and that is stored nowhere."""

    def __str__(self) -> str:
        return (
            f"Cannot write {self.filename}: {self.strerror}. The new key was made, but is lost. "
            "Run `rotate` with the same name to get another."
        )


def show(fields: Mapping[str, Any], text: str | Iterable[str | Table], *, as_json: bool) -> None:
    """Print a command's result: `fields` as one JSON object, or else `text` for a person."""
    with writing_to("standard output", _LostKeyError if "key" in fields else WriteError):
        if as_json:
            print(json.dumps(fields, allow_nan=False), flush=True)
        else:
            _print_text(text)


def show_notice(line: str) -> None:
    """Print a line on standard error. If that is a log on a full disk, the work goes on."""
    with suppress(OSError):
        # The stream is looked up each time, since progress bars replace it while they show.
        sys.stderr.write(f"{line}\n")


def _print_text(text: str | Iterable[str | Table]) -> None:
    # Users' names and paths are text, and never Rich's markup.
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    for part in [text] if isinstance(text, str) else text:
        console.print(part, soft_wrap=isinstance(part, str))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a table whose first column is aligned left, for names, and the rest right."""
    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(header):
        built.add_column(title, justify="right" if position else "left", overflow="fold")
    for row in rows:
        built.add_row(*row)
    return built


def format_number(value: float | None, digits: int = 3) -> str:
    """Format a number to `digits` decimal places, with no sign on zero. None is "n/a"."""
    return "n/a" if value is None else f"{value:z.{digits}f}"


def format_p_value(log10_p: float) -> str:
    """Format a p-value from its logarithm, since the value may be below the smallest float."""
    if log10_p >= -3:
        return f"{10**log10_p:.2g}"
    exponent, fraction = divmod(log10_p, 1)
    digits, _, carry = f"{10**fraction:.1e}".partition("e")
    return f"{digits}e{int(exponent) + int(carry)}"
