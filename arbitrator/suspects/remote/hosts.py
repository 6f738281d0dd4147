"""Which APIs an arbitrator may query: those on hosts that its operator has listed."""

import re
from collections.abc import Iterable
from contextlib import suppress

import httpx

from arbitrator.schemas import RemoteSuspect
from encoderguard.errors import ApiError, EncoderGuardError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# The last parts of a path that name a route, and so are no prefix under which an API is served.
_EMBEDDING_ROUTE = re.compile(
    r"/(embed(dings?)?([_-]images?)?|images?[_-]embed(dings?)?|encode|predict|infer|invocations)$"
    r"|:\w+$"
)
_OTHER_ROUTE = re.compile(r"/(array|classify|rerank|completions|v\d+/(models|usage))$")
_AFTER_VERSION = re.compile(r"/v\d+/[^/]+$")


def parse_host(entry: str) -> tuple[str, int | None]:
    """Return the host and any port of a `--suspect-host` entry, which is HOST or HOST:PORT."""
    with suppress(httpx.InvalidURL, UnicodeError):
        # This made-up scheme has no default port. With http, httpx would drop the 80 of HOST:80.
        url = httpx.URL(f"listed://{entry.strip()}")
        if url.host and not set(entry) & set("/@?#*") and (url.port or 0) < 65536:
            return url.host, url.port
    raise EncoderGuardError(f"Write --suspect-host as HOST or HOST:PORT, not as {entry!r}.")


def _endpoint_of(suspect: RemoteSuspect, as_given: bool) -> httpx.URL:
    """Return the URL to post images to.

    A URL that names a route is taken as it is, and any other gets its format's route. With
    `as_given`, every path is taken for a route unless it is empty or ends in /v1.
    """
    url = None
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(suspect.url.strip())
    if url is None or url.scheme not in _DEFAULT_PORTS or not url.host:
        message = "The suspect's URL must be http(s)://HOST[:PORT][/PATH]."
        raise ApiError(400, "invalid_url", message, param="suspect")
    if url.userinfo or url.query or url.fragment:
        message = (
            "The suspect's URL goes into the verdict, so it may hold no password, query or "
            "fragment. Give a key as --suspect-key."
        )
        raise ApiError(400, "invalid_url", message, param="suspect")
    path = url.raw_path.decode().rstrip("/")
    if other := _OTHER_ROUTE.search(path):
        message = (
            f"The suspect's URL ends in {other[0]}, which gives no embeddings in the format "
            f"{suspect.format}. Give the API's address alone, or its route for embeddings."
        )
        raise ApiError(400, "invalid_url", message, param="suspect")
    has_version = suspect.format != "infinity"
    names_route = _EMBEDDING_ROUTE.search(path) or (has_version and _AFTER_VERSION.search(path))
    if not (names_route or (as_given and path and not path.endswith("/v1"))):
        path += "/v1/embeddings" if has_version and not path.endswith("/v1") else "/embeddings"
    return url.copy_with(raw_path=path.encode())


def allowed_endpoint(
    suspect: RemoteSuspect, hosts: Iterable[str], *, as_given: bool = False
) -> httpx.URL:
    """Return the URL to post the suspect's images to, or refuse it if `hosts` does not list it.

    A host that is listed without a port is allowed only on its scheme's default port.
    """
    url = _endpoint_of(suspect, as_given)
    default = _DEFAULT_PORTS[url.scheme]
    wanted = url.host, default if url.port is None else url.port
    if wanted not in [(host, port or default) for host, port in map(parse_host, hosts)]:
        address = url.netloc.decode()
        message = (
            f"This arbitrator may not query {address}. "
            f"Its operator can allow that with --suspect-host {address}."
        )
        raise ApiError(403, "host_not_allowed", message, param="suspect")
    return url
