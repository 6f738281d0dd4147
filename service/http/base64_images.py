"""Decoding the base64 text that stands for an image file in a JSON request."""

import re

import pybase64

# The lines that certutil and PEM writers put around base64.
_ARMOUR = re.compile(r"-----(BEGIN|END) [A-Z ]{1,40}-----")
_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/", " \t\r\n")
# The only percent escapes that base64 can need. `urllib.parse.unquote` would take seconds over a
# body full of percent signs.
_PERCENT_ESCAPES = {f"%{ord(c):02{case}}": c for c in "+/= \r\n" for case in "xX"}
_MAX_PIECES = 100_000


def decode_base64(payload: str) -> bytes | None:
    """Return the bytes that base64 text encodes, or None if it is not base64."""
    try:
        return pybase64.b64decode(payload, validate=True)
    except ValueError:
        return _decode_loosely(payload)


def _decode_loosely(payload: str) -> bytes | None:
    """Decode base64 in any of the alphabets, paddings, line breaks and wrappings that tools use."""
    if not payload.isascii():
        return None
    if payload.startswith("b'") and payload.endswith("'"):  # Python's str() of bytes.
        payload = payload[2:-1].replace("\\n", "")
    for escape, character in _PERCENT_ESCAPES.items():
        payload = payload.replace(escape, character)
    if payload.startswith("-----"):
        payload = _ARMOUR.sub("", payload, count=2)
    digits = payload.translate(_URL_SAFE_TO_STANDARD)
    # A tool that encodes a file in pieces pads each one.
    pieces = digits.split("=", _MAX_PIECES)
    try:
        return b"".join(
            pybase64.b64decode(piece + "=" * (-len(piece) % 4), validate=True) for piece in pieces
        )
    except ValueError:
        return None
