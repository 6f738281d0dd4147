"""The signs that a key stands for. They are a stored format: `docs/formats.md` specifies them."""

import hashlib

import numpy as np

from encoderguard.arrays import Floats

_DOMAIN = b"encoderguard fingerprint 1\n"


def _signs(key: str, purpose: str, count: int) -> Floats:
    stream = hashlib.shake_256(_DOMAIN + bytes.fromhex(key) + purpose.encode("ascii"))
    bits = np.unpackbits(np.frombuffer(stream.digest(-(-count // 8)), np.uint8), count=count)
    return 1 - 2 * bits.astype(np.float32)


def common_signs(key: str, count: int) -> Floats:
    return _signs(key, "common", count)


def slot_signs(key: str, slot: int, count: int) -> Floats:
    return _signs(key, f"slot {slot}", count)


def decoy_key(key: str, number: int) -> str:
    """A key that marked nothing, and that anyone who holds `key` can make again."""
    seed = _DOMAIN + bytes.fromhex(key) + f"decoy {number}".encode("ascii")
    return hashlib.shake_256(seed).hexdigest(32)
