"""What every defence is built with: the service's context, its own value and an identity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from encoderguard.errors import EncoderGuardError
from encoderguard.storage.records import canonical_hash
from service.ledger.interface import Ledger

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class DefenceContext:
    """What a defence may know of the service that it is built for."""

    encoder_identity: str
    dimension: int
    ledger: Ledger
    position: int = 0
    """How many of the defences before this one change answers."""

    def secret(self) -> str:
        """Return the key of this defence's noise, which all replicas on the ledger share.

        It includes the position, so that two stacked defences add independent noise.
        """
        return f"{self.ledger.noise_secret()}:{self.position}"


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
