"""What an owner asks of EMMA."""

from encoderguard.storage.records import Frozen

DEFAULT_MAX_DROP = 3.0
DEFAULT_TIES = 5


class AdapterSettings(Frozen):
    max_drop: float = DEFAULT_MAX_DROP
    """In points of a customer's linear probe."""
    neighbours: bool = False
    """Whether kNN is held to that too."""
    adaptive: bool = False
    """Whether the surrogate whitens its answers."""
    offset: bool = True
    """Whether a long constant may be added."""
