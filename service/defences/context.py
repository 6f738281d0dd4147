"""What a defence is built from."""

import hashlib
from dataclasses import dataclass

from encoderguard.records import canonical_json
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
    return hashlib.sha256(canonical_json(decisive)).hexdigest()
