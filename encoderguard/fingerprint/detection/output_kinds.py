"""The kinds of outputs that a suspect can show. It imports nothing heavy."""

from typing import Literal

OutputKind = Literal["embeddings", "bits", "scores", "rankings"]

MIN_ROWS = 20
"""The fewest images, or searches, whose outputs are read."""
