"""Reading a request's body, naming one of the wrong kind, and noticing a caller who hangs up."""

import asyncio
import io

from fastapi import Request

from encoderguard.errors import ApiError
from encoderguard.images.readers.image_files import image_suffix
from service.scheduling.capacity import Admission

# A body has stalled if fewer than this many bytes of it come in this many seconds.
MIN_PROGRESS_BYTES = 1024
MAX_STALL_SECONDS = 30


async def read_body(request: Request, admission: Admission) -> bytes:
    """Read a request's body, and hold space in the queue for each piece before it is kept."""
    try:
        async with asyncio.timeout(None) as deadline:
            return await _receive(request, admission, deadline)
    except TimeoutError:
        admission.raise_if_dropped()
        stalled = (
            f"Fewer than {MIN_PROGRESS_BYTES:,} bytes of the body came in {MAX_STALL_SECONDS} s. "
            "Send the request again."
        )
        raise ApiError(408, "body_stalled", stalled, headers={"Connection": "close"}) from None


async def _receive(request: Request, admission: Admission, deadline: asyncio.Timeout) -> bytes:
    """Receive a body. The `deadline` passes when the body stalls, or the queue drops the upload."""
    clock = asyncio.get_running_loop().time

    def stop_waiting() -> None:
        if not deadline.expired():
            deadline.reschedule(clock())

    admission.begin_upload(int(request.headers.get("content-length", 0)), on_drop=stop_waiting)
    progressed_at, progressed_to = clock(), 0
    # A list of the pieces would take many times the body's size, if they came a byte at a time.
    with io.BytesIO() as body:
        while True:
            deadline.reschedule(progressed_at + MAX_STALL_SECONDS)
            message = await request.receive()
            if message["type"] == "http.disconnect":
                raise disconnected_error()
            size = body.tell() + len(message["body"])
            admission.hold_bytes(size)
            body.write(message["body"])
            if not message.get("more_body"):
                admission.end_upload(size)
                return body.getvalue()
            if size - progressed_to >= MIN_PROGRESS_BYTES:
                progressed_at, progressed_to = clock(), size


def name_wrong_kind(body: bytes) -> str | None:
    """Name the kind of a body that a route cannot parse, if it is one that people often send."""
    if body.startswith(b"\x1f\x8b"):
        return "gzipped, but has no header Content-Encoding: gzip"
    if body.startswith(b"--") and b"content-disposition:" in body[:1024].lower():
        return "a multipart form"
    if body.startswith(b"\x93NUMPY"):
        return "a .npy array, which goes to the route that ends in /array"
    return "an image file" if image_suffix(body[:16]) else None


async def wait_for_disconnect(request: Request) -> None:
    """Return when the caller hangs up. The body must have been read, since this discards it."""
    while (await request.receive())["type"] != "http.disconnect":
        pass


def disconnected_error() -> ApiError:
    """Return the error for a caller who hung up. Only the log sees it, with nginx's status."""
    return ApiError(499, "client_disconnected", "The caller hung up. Nothing was charged.")
