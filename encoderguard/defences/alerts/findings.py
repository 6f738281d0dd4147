"""What a window of an account's images can show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

Kind = Literal["synthetic_images", "foreign_images", "augmented_repeats", "sudden_sweep"]
KINDS: tuple[Kind, ...] = get_args(Kind)


@dataclass(frozen=True)
class Finding:
    """One sign of a theft."""

    kind: Kind
    evidence: str
    """One sentence that tells an owner what was seen, with its figures."""
    figures: Mapping[str, float]
    """The measurements behind the sentence, by name."""
