"""Independent streams of randomness from one seed or secret."""

import hashlib
import json


def derive_seed(*parts: str | int) -> int:
    """Return a seed of 63 bits from the SHA-256 of the parts.

    Each purpose puts its own name among the parts, and so gets an independent stream.
    """
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
