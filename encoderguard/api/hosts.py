"""The list of hosts that an operator lets a server contact."""

from collections.abc import Iterable
from contextlib import suppress

import httpx

from encoderguard.errors import EncoderGuardError

DEFAULT_PORTS = {"http": 80, "https": 443}


class HostList:
    """The entries of a repeated option, each HOST or HOST:PORT. `option` is its name, for errors.

    A host that is listed without a port is allowed only on its scheme's default port.
    """

    def __init__(self, entries: Iterable[str], option: str) -> None:
        self._hosts = [_parse_host(entry, option) for entry in entries]

    def __bool__(self) -> bool:
        return bool(self._hosts)

    def allows(self, url: httpx.URL) -> bool:
        """Return whether a URL is http or https, and on a listed host and port."""
        if (default := DEFAULT_PORTS.get(url.scheme)) is None:
            return False
        wanted = url.host, default if url.port is None else url.port
        return wanted in [(host, port or default) for host, port in self._hosts]


def _parse_host(entry: str, option: str) -> tuple[str, int | None]:
    with suppress(httpx.InvalidURL, UnicodeError):
        # This made-up scheme has no default port. With http, httpx would drop the 80 of HOST:80.
        url = httpx.URL(f"listed://{entry.strip()}")
        if url.host and not set(entry) & set("/@?#*") and (url.port or 0) < 65536:
            return url.host, url.port
    raise EncoderGuardError(f"Write {option} as HOST or HOST:PORT, not as {entry!r}.")
