"""What a ledger is told of one request: its lease, and the receipt that makes a repeat free."""

import secrets
from dataclasses import dataclass, field
from typing import Literal

from service.ledger.period import month_of, today

RECEIPT_SECONDS = 7 * 24 * 3600  # How long the receipt of a request with a key is kept.
KEYLESS_RECEIPT_SECONDS = 10 * 60
FREE_REPEATS = 8  # How many times a charged request can be repeated for nothing.
RATE_SECONDS = 60  # The period that a rate limit counts images over.


@dataclass(frozen=True)
class Receipt:
    """The hashes that identify a repeat of a request: of its Idempotency-Key, and of its body.

    For a request without such a key, both are one hash of the request itself.
    """

    key_hash: str
    request_hash: str
    attempt: Literal["keyed", "first", "retry"] = "keyed"
    """Without a key, only a request that calls itself a retry can be a free repeat."""

    @property
    def seconds(self) -> int:
        """How long the receipt is kept after its request is charged."""
        return RECEIPT_SECONDS if self.attempt == "keyed" else KEYLESS_RECEIPT_SECONDS


@dataclass(frozen=True)
class Lease:
    """One request's hold on a part of a budget. It lapses after `seconds` unless it is renewed.

    Its charge is recorded as a `Purchase` of this `day`, `model` and `registration`.
    """

    slot: int
    images: int
    seconds: float
    receipt: Receipt | None = None
    model: str = ""
    registration: str = ""
    day: str = field(default_factory=today)
    id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def month(self) -> str:
        """The month whose quota the lease counts against, even if it is charged in the next."""
        return month_of(self.day)

    @property
    def reservation_name(self) -> str:
        """The name that the reservation is stored under: the Idempotency-Key's hash, or the id.

        So a retry with a key takes over its first attempt's reservation, and is not blocked by it.
        """
        return self.receipt.key_hash if self.receipt and self.attempt == "keyed" else self.id

    @property
    def request_hash(self) -> str:
        """The hash of the request, or empty if the request has no receipt."""
        return self.receipt.request_hash if self.receipt else ""

    @property
    def attempt(self) -> str:
        """The receipt's kind of attempt, or empty if the request has no receipt."""
        return self.receipt.attempt if self.receipt else ""
