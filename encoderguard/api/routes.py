"""The kinds of answer that a service gives. This file imports nothing heavy."""

from typing import Literal

Route = Literal["embeddings", "classify"]
"""A kind of answer. Each is served at /v1/ROUTE, and at /v1/ROUTE/array."""

ON_PROBABILITIES = "on-probabilities"
"""The prefix to MODULE:OBJECT that says a researcher's attack or defence is for a classifier."""
