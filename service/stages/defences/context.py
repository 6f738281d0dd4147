"""What a defence is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from encoderguard.errors import EncoderGuardError
from encoderguard.storage.records import canonical_hash
from service.ledger.interface import Ledger

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class DefenceContext:
    encoder_identity: str
    dimension: int
    ledger: Ledger
    place: int = 0
    """Among the defences that change answers."""

    def secret(self) -> str:
        return f"{self.ledger.noise_secret()}:{self.place}"


def identity_of(*decisive: object) -> str:
    return canonical_hash(decisive)


def number_in(
    text: str, kind: Callable[[str], Number], low: float, high: float, use: str
) -> Number:
    try:
        if low <= (number := kind(text)) <= high:
            return number
    except ValueError:
        pass
    raise EncoderGuardError(f"The defence {use}, from {low:g} to {high:g}, and not {text!r}.")
