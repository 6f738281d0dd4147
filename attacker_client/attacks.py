"""The attacks by name. Each is a loss between the copy's embeddings and the answers."""

from collections.abc import Callable
from typing import TypeAlias

from torch import Tensor

from encoderguard.errors import EncoderGuardError
from encoderguard.training.losses import info_nce, mse

Attack: TypeAlias = Callable[[Tensor, Tensor], Tensor]

ATTACKS: dict[str, Attack] = {"mse": mse, "infonce": info_nce}


def find_attack(name: str) -> Attack:
    if name not in ATTACKS:
        raise EncoderGuardError(f"Unknown attack {name!r}. Use one of {', '.join(ATTACKS)}.")
    return ATTACKS[name]
