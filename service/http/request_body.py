"""Reading a request's body, and noticing a caller who hangs up."""

import asyncio
from collections.abc import Callable

from fastapi import Request

from encoderguard.errors import ApiError

MAX_STALL_SECONDS = 30  # The longest wait for the next piece of a body.


async def read_body(request: Request, hold_bytes: Callable[[int], None]) -> bytes:
    """Read a request's body. `hold_bytes` is told each size before it is kept, and may refuse."""
    hold_bytes(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    while True:
        try:
            async with asyncio.timeout(MAX_STALL_SECONDS):
                message = await request.receive()
        except TimeoutError:
            stalled = f"No more of the body came for {MAX_STALL_SECONDS} s. Send the request again."
            raise ApiError(408, "body_stalled", stalled, headers={"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise disconnected_error()
        size += len(message["body"])
        hold_bytes(size)
        chunks.append(message["body"])
        if not message.get("more_body"):
            return b"".join(chunks)


async def wait_for_disconnect(request: Request) -> None:
    """Return when the caller hangs up. The body must have been read, since this discards it."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def disconnected_error() -> ApiError:
    """Return the error for a caller who hung up. Only the log sees it, with nginx's status."""
    return ApiError(499, "client_disconnected", "The caller hung up. Nothing was charged.")
