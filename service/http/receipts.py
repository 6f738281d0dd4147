"""Recognising a repeat of a request, which is answered without a second charge."""

import hashlib
from dataclasses import dataclass
from typing import Self

from fastapi import Request

from encoderguard.api.routes import Route
from encoderguard.errors import ApiError
from service.ledger.account import Account
from service.ledger.leases import Receipt
from service.served_model import ServedModel

MAX_IDEMPOTENCY_KEY_LENGTH = 255


@dataclass(frozen=True)
class Attempt:
    """What a request's path and headers say of it: who asks for what, and whether as a retry."""

    account: Account
    route: Route
    is_cohere: bool
    idempotency_key: str | None
    is_retry: bool
    """Whether the request says that it is a retry, as OpenAI's clients do with no key."""

    @classmethod
    def of(cls, request: Request, route: Route, *, is_cohere: bool = False) -> Self:
        """Read an authenticated request's headers."""
        key = request.headers.get("idempotency-key")
        if key and len(key) > MAX_IDEMPOTENCY_KEY_LENGTH:
            message = f"Idempotency-Key is longer than {MAX_IDEMPOTENCY_KEY_LENGTH} characters."
            raise ApiError(400, "invalid_request", message, param="idempotency-key")
        count = request.headers.get("x-stainless-retry-count", "")
        is_retry = count.isdecimal() and count.strip("0") != ""
        return cls(request.state.caller, route, is_cohere, key, is_retry)

    def receipt(self, model: ServedModel, body: bytes) -> Receipt:
        """Return the hashes that identify a repeat of the request, by its key or else by its body.

        A repeat is free only if it gets the same answer. So either is hashed with the revision,
        the account's exemption, the route and the format, since one body can hold the inputs of two
        formats. Ledgers store that hash, so its input cannot change.
        """
        exempt_flag = "!" if self.account.exempt else ""
        classify_flag = "?" if self.route == "classify" else ""
        cohere_flag = "#" if self.is_cohere else ""
        scope = f"{model.card.revision}{exempt_flag}{classify_flag}{cohere_flag}"
        if self.idempotency_key:
            scoped_key = f"{scope}:{self.idempotency_key}".encode()
            return Receipt(hashlib.sha256(scoped_key).hexdigest(), hashlib.sha256(body).hexdigest())
        # Most requests have no key, and on many CPUs BLAKE2 is twice as fast as SHA-256.
        request_hash = hashlib.blake2b(body, digest_size=32, key=scope.encode()).hexdigest()
        return Receipt(request_hash, request_hash, "retry" if self.is_retry else "first")
