"""Every error that a user can cause. Each message names the cause and, where it can, the fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from json import JSONDecodeError


class EncoderGuardError(Exception):
    """The root: a command prints one of these as one line, and exits with status 2."""


class DataError(EncoderGuardError):
    """Images or arrays that cannot be read, or do not suit their purpose."""


class MissingError(DataError):
    """A file, or a part of a dataset, that is not there, as against one that is damaged."""


class EncoderError(EncoderGuardError):
    """An encoder that cannot be loaded, or whose output is unusable."""


class UnreachableError(EncoderGuardError):
    """A server that gives no answer."""


class ApiError(EncoderGuardError):
    """A refusal over HTTP. Servers raise it to send one, and clients on receiving one."""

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


def summarise(error: BaseException, limit: int = 300) -> str:
    """Another library's error as part of a one-line message."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"{place}: {first['msg']}" if place else first["msg"]
    if isinstance(error, JSONDecodeError):
        return f"its JSON is invalid at line {error.lineno}, column {error.colno} ({error.msg})"
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."


@contextmanager
def reported_as(kind: type[Exception], context: str) -> Iterator[None]:
    """Turn whatever a parser raises on a user's file into one of our errors.

    Parsers of damaged files raise nearly every type there is, so no list of types would do.
    """
    try:
        yield
    except EncoderGuardError:
        raise
    except Exception as error:
        raise kind(f"{context}: {summarise(error)}") from error


def require_same(
    subject: str, part: str, made_for: str | None, actual: str | None, advice: str
) -> None:
    """Refuse a file that was made for another `part`, going by the two identities."""
    if made_for != actual:
        raise EncoderGuardError(
            f"{subject} is for another {part} ({(made_for or 'none')[:12]}, and this is "
            f"{(actual or 'none')[:12]}). {advice}"
        )
