"""What a defence is built from."""

from dataclasses import dataclass

from encoderguard.records import canonical_hash
from service.ledger.interface import Ledger


@dataclass(frozen=True)
class Context:
    encoder_identity: str
    dimension: int
    ledger: Ledger
    place: int = 0
    """Among the defences that change answers."""

    def secret(self) -> str:
        return f"{self.ledger.noise_secret()}:{self.place}"


def identity_of(*decisive: object) -> str:
    return canonical_hash(decisive)
