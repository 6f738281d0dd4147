"""Independent streams of randomness from one seed or secret."""

import hashlib
import json


def derive_seed(*parts: str | int) -> int:
    """63 bits of SHA-256 over the parts, so that each purpose gets a stream of its own."""
    digest = hashlib.sha256(json.dumps(parts).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
