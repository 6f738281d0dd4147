"""How a text that is too long for a model is treated."""

from typing import Literal

Truncation = Literal["end", "start", "none"]
