"""A caller's connection: reading its body, and noticing that it has gone."""

import asyncio
from collections.abc import Callable

from fastapi import Request

from encoderguard.errors import ApiError

STALL_SECONDS = 30


def hung_up() -> ApiError:
    """Nobody reads it. It is for the log, under the status that nginx uses."""
    return ApiError(499, "client_disconnected", "The caller hung up. Nothing was charged.")


async def read_body(request: Request, make_room: Callable[[int], None]) -> bytes:
    """`make_room` is given the size before that much is held, and may refuse it."""
    make_room(int(request.headers.get("content-length", 0)))
    chunks, size = [], 0
    while True:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await request.receive()
        except TimeoutError:
            stalled = f"No more of the body came for {STALL_SECONDS} s. Send the request again."
            raise ApiError(408, "body_stalled", stalled, headers={"Connection": "close"}) from None
        if message["type"] == "http.disconnect":
            raise hung_up()
        size += len(message["body"])
        make_room(size)
        chunks.append(message["body"])
        if not message.get("more_body"):
            return b"".join(chunks)


async def wait_for_hang_up(request: Request) -> None:
    """Only after the body has been read."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
