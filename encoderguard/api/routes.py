"""The kinds of answer that a service gives, and the formats of APIs. It imports nothing heavy."""

from typing import Literal

Route = Literal["embeddings", "classify"]
"""A kind of answer. Each is served at /v1/ROUTE, and at /v1/ROUTE/array."""

RemoteFormat = Literal["encoderguard", "infinity", "jina", "cohere"]
"""The format of another server's embedding API: an upstream's, a suspect's or a victim's."""

ON_PROBABILITIES = "on-probabilities"
"""The prefix to MODULE:OBJECT that says a researcher's attack or defence is for a classifier."""
