"""Every error that a user can cause. Each message names the cause and, where it can, the fix."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError

NO_SPACE_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""The values of `errno` for a full disk, a spent quota and a limit on the size of files."""


class EncoderGuardError(Exception):
    """The base of every error that wrong input, a bad file or a refusing server can cause.

    Catch it to handle them all. Its message is written for the user: it names the cause and, where
    it can, the fix. A command prints it as one line, and exits with status 2.
    """


class DataError(EncoderGuardError):
    """Images or arrays that cannot be read, or do not suit their purpose."""


class MissingError(DataError):
    """A file, or a part of a dataset, that is absent and not merely damaged."""


class TextTooLongError(DataError):
    """A text that has more tokens than the limit, when the caller asked not to cut it.

    `index` is the text's place in its list, from 0. `tokens` and `limit` include the special
    tokens. A very long text is not counted to its end, and `tokens` is then a lower bound.
    """

    def __init__(self, index: int, tokens: int, limit: int, *, is_exact: bool = True) -> None:
        count = f"{tokens:,}" if is_exact else f"over {tokens:,}"
        super().__init__(
            f"Text {index} has {count} tokens, and the limit is {limit:,}. "
            "Shorten it, or allow truncation."
        )
        self.index = index
        self.tokens = tokens
        self.limit = limit


class EncoderError(EncoderGuardError):
    """An encoder that cannot be loaded, or whose output is unusable."""


class WriteError(EncoderGuardError, OSError):
    """A failed write. It is also an `OSError`, whose `filename` is the file that the user knows."""

    def __str__(self) -> str:
        advice = " Make room there, and try again." if self.errno in NO_SPACE_CODES else ""
        return f"Cannot write {self.filename}: {self.strerror}.{advice}"


class TemporaryWriteError(WriteError):
    """A failed write to a temporary file. Its `filename` is the folder for temporary files."""

    def __str__(self) -> str:
        return (
            f"Cannot write a temporary file in {self.filename}: {self.strerror}. "
            "Make room there, or set TMPDIR to another folder."
        )


class UnreachableError(EncoderGuardError):
    """A server that gives no answer."""


class ApiError(EncoderGuardError):
    """A refusal over HTTP. Servers raise it to send one, and clients on receiving one.

    `status` is the HTTP status, `code` names the cause for programs, and `param` is the field of
    the request that is at fault.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.headers = dict(headers or {})


def summarise_error(error: BaseException, limit: int = 300) -> str:
    """Describe another library's error in one short line, to quote in one of our messages."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"{place}: {first['msg']}" if place else first["msg"]
    if isinstance(error, JSONDecodeError):
        return f"its JSON is invalid at line {error.lineno}, column {error.colno} ({error.msg})"
    error = getattr(error, "orig", None) or error  # SQLAlchemy adds the statement and a link.
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


@contextmanager
def reported_as(kind: type[Exception], context: str) -> Iterator[None]:
    """Raise any foreign error in the block as `kind`, with `context` before its summary.

    Parsers of damaged files raise nearly every type there is, so no list of types would do. Our own
    errors pass through unchanged.
    """
    try:
        yield
    except EncoderGuardError:
        raise
    except Exception as error:
        raise kind(f"{context}: {summarise_error(error)}") from error


def require_same_identity(
    subject: str, part: str, made_for: str | None, actual: str | None, advice: str
) -> None:
    """Refuse `subject` if it was made for another `part`, such as another encoder.

    `made_for` and `actual` are the identities of the two parts, and `advice` ends the message.
    """
    if made_for != actual:
        raise EncoderGuardError(
            f"{subject} is for another {part} ({(made_for or 'none')[:12]}, and this is "
            f"{(actual or 'none')[:12]}). {advice}"
        )
