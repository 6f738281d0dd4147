"""The options that an owner has for EMMA, and their defaults."""

from encoderguard.storage.records import Frozen

DEFAULT_MAX_DROP = 3.0
DEFAULT_TIES = 5
"""How many classes a transition matrix makes nearly tie with each other."""


class AdapterSettings(Frozen):
    """What an adapter may cost customers, and which thief it is trained against."""

    max_drop: float = DEFAULT_MAX_DROP
    """The accuracy that a customer's linear probe may lose, in percentage points."""
    neighbours: bool = False
    """Whether the accuracy of kNN is held to `max_drop` too."""
    adaptive: bool = False
    """Whether the surrogate thief whitens the answers before it trains on them."""
    offset: bool = True
    """Whether a long constant may be added to every answer."""
