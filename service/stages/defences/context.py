"""What every defence is built with: the service's context, its own value and an identity."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from encoderguard.errors import EncoderGuardError, require_same_identity
from encoderguard.storage.records import canonical_hash
from service.ledger.interface import Ledger

logger = logging.getLogger(__name__)

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class DefenceContext:
    """What a defence may know of the service that it is built for."""

    encoder_identity: str | None
    """The identity of the served encoder, or None for an upstream whose weights are unknown."""
    dimension: int
    ledger: Ledger
    scope: str = ""
    """What sets this model's noise apart from that of the service's other models."""
    position: int = 0
    """How many of the defences before this one change answers."""

    def secret(self) -> str:
        """Return the key of this defence's noise, which all replicas on the ledger share.

        It includes the position, so that two stacked defences add independent noise.
        """
        secret = f"{self.ledger.secret()}:{self.position}"
        return canonical_hash([secret, self.scope]) if self.scope else secret

    def require_made_for(self, subject: str, identity: str, dimension: int, command: str) -> None:
        """Refuse a file that `command` made for an encoder of another identity or dimension."""
        advice = f"Run `{command}` for this one."
        if self.encoder_identity is not None:
            require_same_identity(subject, "encoder", identity, self.encoder_identity, advice)
        elif dimension != self.dimension:
            raise EncoderGuardError(
                f"{subject} is for {dimension:,} dimensions, and the upstream gives "
                f"{self.dimension:,}. {advice}"
            )
        else:
            logger.warning(
                f"{subject} is for an encoder that cannot be compared with the upstream. "
                "It works only if the two give the same embeddings, at the same length."
            )


def hash_identity(*values: object) -> str:
    """Return a defence's identity: a hash of all the values that decide its answers."""
    return canonical_hash(values)


def parse_number(
    text: str, kind: Callable[[str], Number], low: float, high: float, usage: str
) -> Number:
    """Parse a defence's value as a number from `low` to `high`, or refuse it, quoting `usage`."""
    try:
        if low <= (number := kind(text)) <= high:
            return number
    except ValueError:
        pass
    raise EncoderGuardError(f"The defence {usage}, from {low:g} to {high:g}, and not {text!r}.")
