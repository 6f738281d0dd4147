"""Deriving signs from a key. They are a stored format, which `docs/formats.md` specifies."""

import hashlib
import math

import numpy as np

from encoderguard.arrays import Floats

_DOMAIN = b"encoderguard fingerprint 1\n"
_SIGNS_OF_BYTE = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1).astype(
    np.float32
)


def _signs(key: str, purpose: str, count: int) -> Floats:
    stream = hashlib.shake_256(_DOMAIN + bytes.fromhex(key) + purpose.encode("ascii"))
    content = np.frombuffer(stream.digest(math.ceil(count / 8)), np.uint8)
    signs: Floats = _SIGNS_OF_BYTE.take(content, axis=0).ravel()[:count]
    return signs


def common_signs(key: str, count: int) -> Floats:
    """Return the first `count` of the signs, each ±1, that all accounts share under this key."""
    return _signs(key, "common", count)


def slot_signs(key: str, slot: int, count: int) -> Floats:
    """Return the first `count` of the signs, each ±1, that one slot has under this key."""
    return _signs(key, f"slot {slot}", count)


def decoy_key(key: str, number: int) -> str:
    """Return a decoy key: one that marked nothing, and that any holder of `key` can derive."""
    seed = _DOMAIN + bytes.fromhex(key) + f"decoy {number}".encode("ascii")
    return hashlib.shake_256(seed).hexdigest(32)
