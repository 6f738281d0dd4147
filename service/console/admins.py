"""Who may use the console: the admins' keys, and the sessions that browsers get for them."""

import hmac
import logging
import re
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from encoderguard.api.keys import check_name, hash_key
from encoderguard.errors import ApiError, EncoderGuardError
from service.ledger.interface import Ledger

logger = logging.getLogger(__name__)

DEFAULT_ADMIN = "admin"
"""The name in the log of changes for whoever holds the key of `--admin-key`."""
SESSION_SECONDS = 12 * 3600
_MAX_SESSIONS = 1000
_ADVISED_KEY_LENGTH = 16
_HOW_TO_MAKE_A_KEY = "`openssl rand -hex 24` makes one."


@dataclass(frozen=True)
class AdminKey:
    """A key to the console, and the name that the log of changes gives its holder."""

    name: str
    key: str = field(repr=False)

    @classmethod
    def parse(cls, entry: str) -> Self:
        """Return the admin of a NAME=KEY. An error never quotes the entry, which holds a key."""
        name, _, key = entry.partition("=")
        if not name or not key.strip("="):  # A key in base64 can itself end in "=".
            raise EncoderGuardError("Write --admin as NAME=KEY.")
        check_name(name)
        return cls(name, key.strip())


def read_admin_keys(admin_key: str | None, named: Sequence[str]) -> list[AdminKey]:
    """Return the keys of `--admin-key` and of each `--admin`. There must be at least one."""
    keys = [] if admin_key is None else [AdminKey(DEFAULT_ADMIN, admin_key.strip())]
    keys += map(AdminKey.parse, named)
    if not keys:
        raise EncoderGuardError(
            "The console needs a key of its own. "
            f"Give --admin-key, or set ENCODERGUARD_ADMIN_KEY. {_HOW_TO_MAKE_A_KEY}"
        )
    for each in keys:
        if not re.fullmatch(r"[ -~]+", each.key):
            raise EncoderGuardError(
                f"The admin key of {each.name!r} is empty, or is not printable ASCII. "
                f"Give another: {_HOW_TO_MAKE_A_KEY}"
            )
    if len({each.key for each in keys}) < len(keys):
        raise EncoderGuardError(
            "Two admins have the same key, so the log could not tell them apart. "
            "Give each a key of their own."
        )
    return keys


def check_admin_keys(keys: Sequence[AdminKey], ledger: Ledger) -> None:
    """Refuse an admin key that is a customer's, and warn of one that could be guessed."""
    for each in keys:
        if account := ledger.authenticate(each.key):
            raise EncoderGuardError(
                f"The admin key of {each.name!r} is the key of the account {account.name!r}. "
                f"The console needs a key of its own: {_HOW_TO_MAKE_A_KEY}"
            )
        if len(each.key) < _ADVISED_KEY_LENGTH:
            logger.warning(
                "The admin key of %r is short enough to guess. Use a long one: %s",
                each.name,
                _HOW_TO_MAKE_A_KEY,
            )


@dataclass(frozen=True)
class Admin:
    """The sender of a request."""

    name: str
    session: str | None = None
    """The hash of the session's token, or None if the request carried the admin key itself."""


@dataclass(frozen=True)
class _Session:
    admin: str
    expires_at: float


class Admins:
    """The admins' keys, and their sessions, which last as long as this process at most.

    Only the event loop's thread may use it.
    """

    def __init__(self, keys: Sequence[AdminKey], session_seconds: float = SESSION_SECONDS) -> None:
        self._names_by_hash = {hash_key(each.key): each.name for each in keys}
        self._session_seconds = session_seconds
        self._sessions: dict[str, _Session] = {}  # By their tokens' hashes, oldest first.

    async def authenticate(self, bearer: str) -> Admin:
        """Return who holds an admin key or a session's token, and refuse anything else."""
        digest = hash_key(bearer)
        for key_hash, name in self._names_by_hash.items():
            if hmac.compare_digest(digest, key_hash):
                return Admin(name)
        session = self._sessions.get(digest)
        if session and time.time() < session.expires_at:
            return Admin(session.admin, digest)
        logger.warning("A request had a wrong admin key, or the token of a session that has ended.")
        message = "That is not an admin key. Use the one that the console was started with."
        raise ApiError(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})

    def open_session(self, admin: Admin) -> tuple[str, float]:
        """Return a new session's token, and when it expires in seconds since 1970."""
        if admin.session:
            message = "A session cannot start another. Send the admin key."
            raise ApiError(403, "admin_key_required", message)
        if len(self._sessions) >= _MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        token, expires_at = secrets.token_urlsafe(32), time.time() + self._session_seconds
        self._sessions[hash_key(token)] = _Session(admin.name, expires_at)
        return token, expires_at

    def close_session(self, admin: Admin) -> None:
        """End the session whose token a request carried."""
        if not admin.session:
            raise ApiError(400, "invalid_request", "Send the session's token, not the admin key.")
        self._sessions.pop(admin.session, None)
