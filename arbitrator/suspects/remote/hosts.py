"""Which APIs an arbitrator may query: those on hosts that its operator has listed."""

from collections.abc import Iterable

import httpx

from arbitrator.schemas import RemoteSuspect
from encoderguard.api.hosts import HostList
from encoderguard.api.remote_formats import classifier_route, embedding_route, parse_address
from encoderguard.errors import ApiError


def suspect_hosts(entries: Iterable[str]) -> HostList:
    """Return the list of the `--suspect-host` entries, and refuse one that is malformed."""
    return HostList(entries, "--suspect-host")


def allowed_endpoint(
    suspect: RemoteSuspect, hosts: Iterable[str], *, as_given: bool = False
) -> httpx.URL:
    """Return the URL to post the suspect's images to, or refuse it if `hosts` does not list it.

    `as_given` is as for `embedding_route`.
    """
    if (url := parse_address(suspect.url)) is None:
        raise _invalid_url("must be http(s)://HOST[:PORT][/PATH].")
    if url.userinfo or url.query or url.fragment:
        raise _invalid_url(
            "goes into the verdict, so it may hold no password, query or fragment. "
            "Give a key as --suspect-key."
        )
    try:
        if suspect.kind == "scores":
            endpoint = classifier_route(url, suspect.format)
        else:
            endpoint = embedding_route(url, suspect.format, as_given=as_given)
    except ValueError as error:
        raise _invalid_url(str(error)) from None
    if not suspect_hosts(hosts).allows(endpoint):
        address = endpoint.netloc.decode()
        message = (
            f"This arbitrator may not query {address}. "
            f"Its operator can allow that with --suspect-host {address}."
        )
        raise ApiError(403, "host_not_allowed", message, param="suspect")
    return endpoint


def _invalid_url(fault: str) -> ApiError:
    return ApiError(400, "invalid_url", f"The suspect's URL {fault}", param="suspect")
