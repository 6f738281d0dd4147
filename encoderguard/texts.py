"""How a text that is too long for a model is treated."""

from typing import Literal

Truncation = Literal["end", "start", "none"]
"""Which end of a text that is too long is cut off. With `none` the text is refused."""
