"""What a service sells. This file imports nothing heavy."""

from typing import Literal

Route = Literal["embeddings", "classify"]
"""Each is served at /v1/ROUTE, and at /v1/ROUTE/array."""

ON_PROBABILITIES = "on-probabilities"
"""Before MODULE:OBJECT, it says that a researcher's attack or defence is for a classifier."""
