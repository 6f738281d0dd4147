"""Fetching the images that a request names by URL, from hosts that the owner lists."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from encoderguard.errors import ApiError
from service.http.parsed_request import ImageFile, ImageUrl, Item, ParsedRequest
from service.scheduling.fair_queue import FairQueue

MAX_IMAGE_BYTES = 32 << 20
MAX_IMAGE_SECONDS = 10
MAX_REQUEST_SECONDS = 60

_FETCHES_PER_ACCOUNT = 8


class ImageFetcher:
    """Fetches images with no redirect, proxy or cookie, and with no header of the customer's."""

    def __init__(self) -> None:
        self._shares = FairQueue(_FETCHES_PER_ACCOUNT)

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            headers={
                "Accept": "image/*",
                "Accept-Encoding": "identity",
                "User-Agent": "EncoderGuard",
            },
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=None,
            # A transport of our own takes the environment's certificates, and not its proxies.
            transport=httpx.AsyncHTTPTransport(limits=httpx.Limits(max_connections=None)),
        )

    async def close(self) -> None:
        """Close the connections, if any were opened."""
        if "_http" in vars(self):
            await self._http.aclose()

    async def fetch_all(
        self, request: ParsedRequest, slot: int, on_bytes: Callable[[int], None]
    ) -> ParsedRequest:
        """Return the request with a file in the place of each URL.

        `on_bytes` is told the size of each piece before that is kept, and may refuse it.
        """

        async def fetched(item: Item) -> Item:
            if not isinstance(item, ImageUrl):
                return item
            async with self._shares.take(slot):
                return await self._fetch(item, on_bytes)

        try:
            async with asyncio.timeout(MAX_REQUEST_SECONDS), asyncio.TaskGroup() as group:
                tasks = [group.create_task(fetched(item)) for item in request.items]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        except TimeoutError:
            raise _not_fetched("The images", f"they took over {MAX_REQUEST_SECONDS} s") from None
        return replace(request, items=[task.result() for task in tasks])

    async def _fetch(self, image: ImageUrl, on_bytes: Callable[[int], None]) -> ImageFile:
        request, content = self._http.build_request("GET", image.url), bytearray()
        try:
            async with (
                asyncio.timeout(MAX_IMAGE_SECONDS),
                aclosing(await self._http.send(request, stream=True)) as response,
            ):
                if response.status_code != 200:
                    kind = ", and no redirect is followed" if response.is_redirect else ""
                    raise _not_fetched(
                        image.name, f"its host answered {response.status_code}{kind}"
                    )
                # The bytes are taken as they come, since unpacking them could take any memory.
                async for piece in response.aiter_raw():
                    if len(content) + len(piece) > MAX_IMAGE_BYTES:
                        message = f"{image.name} is over the limit of {MAX_IMAGE_BYTES:,} bytes."
                        raise ApiError(413, "request_too_large", message, param="input")
                    on_bytes(len(piece))
                    content += piece
        except TimeoutError:
            raise _not_fetched(image.name, f"it took over {MAX_IMAGE_SECONDS} s") from None
        except (httpx.RequestError, httpx.InvalidURL):
            raise _not_fetched(image.name, "its host gave no whole answer") from None
        return ImageFile(image.name, bytes(content))


def _not_fetched(name: str, cause: str) -> ApiError:
    return ApiError(
        400, "image_not_fetched", f"{name} could not be fetched: {cause}.", param="input"
    )
