"""What an owner asks of an adapter."""

from encoderguard.records import Frozen

DEFAULT_MAX_DROP = 3.0


class Aim(Frozen):
    max_drop: float = DEFAULT_MAX_DROP
    """In points of a customer's linear probe."""
    neighbours: bool = False
    """Whether kNN is held to that too."""
    adaptive: bool = False
    """Whether the surrogate whitens its answers."""
    offset: bool = True
    """Whether a long constant may be added."""
