"""Unpacking a compressed request body as it arrives, so that every limit counts unpacked bytes."""

import asyncio
import zlib

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

_ACCEPTED = {"gzip", "x-gzip"}
# Other values are ignored, since clients also put a character set in this header by mistake.
_REFUSED = {"br", "compress", "deflate", "zstd"}
_GZIP_WINDOW = 16 + zlib.MAX_WBITS
_MAX_PIECE_BYTES = 1 << 18  # Unpacking this much holds the event loop for a millisecond or two.


def is_gzipped(headers: Headers) -> bool:
    """Return whether a request's body is gzipped, or refuse a compression that is not accepted."""
    named = ",".join(headers.getlist("content-encoding")).lower().replace(" ", "").split(",")
    compressions = [name for name in named if name in _ACCEPTED | _REFUSED]
    if len(compressions) > 1 or _REFUSED.intersection(compressions):
        raise HTTPException(
            415,
            f"The body is compressed with {', '.join(compressions[:3])}. Use gzip once, or none.",
            headers={"Accept-Encoding": "gzip"},
        )
    return bool(compressions)


class GzipReceiver:
    """An ASGI `receive` that gives a gzipped body unpacked, one bounded piece at a time."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._stream = zlib.decompressobj(_GZIP_WINDOW)
        self._packed = b""
        self._has_more_input, self._is_finished = True, False

    async def __call__(self) -> Message:
        """Return the next piece of the body, which may be empty, or any other message as it is."""
        if self._is_finished:
            return await self._receive()
        if self._packed or not self._has_more_input:
            await asyncio.sleep(0)  # One message can unpack to a thousand times its size.
        else:
            message = await self._receive()
            if message["type"] != "http.request":
                return message
            self._packed, self._has_more_input = message["body"], message.get("more_body", False)
        piece = self._unpack()
        is_input_spent = not (self._packed or self._has_more_input)
        if is_input_spent and not (piece or self._stream.eof):
            raise HTTPException(400, "The gzipped body is cut short. Send all of it.")
        self._is_finished = is_input_spent and self._stream.eof
        return {"type": "http.request", "body": piece, "more_body": not self._is_finished}

    def _unpack(self) -> bytes:
        if self._stream.eof and self._packed:  # A gzip file may have several members.
            self._stream = zlib.decompressobj(_GZIP_WINDOW)
        try:
            piece = self._stream.decompress(self._packed, _MAX_PIECE_BYTES)
        except zlib.error as error:
            message = f"Content-Encoding says gzip, and the body is not valid gzip ({error})."
            raise HTTPException(400, message) from None
        self._packed = (
            self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
        )
        return piece
