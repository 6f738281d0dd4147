"""Which APIs an arbitrator may query: those on hosts that its operator has listed."""

from collections.abc import Iterable
from contextlib import suppress

import httpx

from arbitrator.schemas import RemoteSuspect
from encoderguard.errors import ApiError, EncoderGuardError

_DEFAULT_PORTS = {"http": 80, "https": 443}


def parse_host(entry: str) -> tuple[str, int | None]:
    with suppress(httpx.InvalidURL, UnicodeError):
        # A scheme without a default port, or httpx would drop the 80 of HOST:80.
        url = httpx.URL(f"listed://{entry.strip()}")
        if url.host and not set(entry) & set("/@?#*") and (url.port or 0) < 65536:
            return url.host, url.port
    raise EncoderGuardError(f"Write --suspect-host as HOST or HOST:PORT, not as {entry!r}.")


def endpoint_of(suspect: RemoteSuspect) -> httpx.URL:
    """A whole route is taken as it is, and anything shorter gets its format's."""
    url = None
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(suspect.url.strip())
    if url is None or url.scheme not in _DEFAULT_PORTS or not url.host:
        raise _refusal(
            400, "invalid_url", "The suspect's URL must be http(s)://HOST[:PORT][/PATH]."
        )
    if url.userinfo or url.query or url.fragment:
        message = (
            "The suspect's URL goes into the verdict, so it may hold no password, query or "
            "fragment. Give a key as --suspect-key."
        )
        raise _refusal(400, "invalid_url", message)
    path = url.raw_path.decode().rstrip("/")
    if not path.endswith("/embeddings"):
        is_whole = suspect.format == "infinity" or path.endswith("/v1")
        path += "/embeddings" if is_whole else "/v1/embeddings"
    return url.copy_with(raw_path=path.encode())


def listed_endpoint(suspect: RemoteSuspect, hosts: Iterable[str]) -> httpx.URL:
    """A host that is listed without a port is allowed on its scheme's default port alone."""
    url = endpoint_of(suspect)
    default = _DEFAULT_PORTS[url.scheme]
    wanted = url.host, default if url.port is None else url.port
    if wanted not in [(host, port or default) for host, port in map(parse_host, hosts)]:
        place = url.netloc.decode()
        message = (
            f"This arbitrator may not query {place}. "
            f"Its operator can allow that with --suspect-host {place}."
        )
        raise _refusal(403, "host_not_allowed", message)
    return url


def _refusal(status: int, code: str, message: str) -> ApiError:
    return ApiError(status, code, message, param="suspect")
