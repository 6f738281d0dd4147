"""API keys, and the names of those who hold them."""

import hashlib
import secrets

from encoderguard.errors import EncoderGuardError

MAX_NAME_LENGTH = 100


def new_key() -> str:
    """Return a new random API key."""
    return f"eg_{secrets.token_hex(24)}"


def hash_key(key: str) -> str:
    """Return the hash that is stored in place of a key.

    A key has 192 random bits, so a slow or salted hash would add nothing.
    """
    return hashlib.sha256(key.encode()).hexdigest()


def check_name(name: str) -> None:
    """Refuse a key holder's name that is empty, too long, unprintable or padded with spaces."""
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name != name.strip():
        raise EncoderGuardError(
            f"{name[:MAX_NAME_LENGTH]!r} cannot be a name. "
            f"Use 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end."
        )
