"""What the scheduler needs of whatever computes embeddings: a local network, or an upstream."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.texts import Truncation

Items = TypeVar("Items", contravariant=True)


class EngineUnavailableError(ApiError):
    """A failure that no input caused, so that running a batch's requests alone would not help."""


@dataclass(frozen=True)
class TextOptions:
    """How a request wants its texts to be read."""

    truncate: Truncation = "end"
    max_tokens: int | None = None
    """A limit on a text's tokens that is lower than the model's own."""
    input_type: str = "search_query"
    """What the texts are for, in Cohere's words. Only a Cohere upstream's answers depend on it."""


@dataclass(frozen=True)
class Text:
    """One text of a request. `name` is what an error calls it."""

    name: str
    content: str
    options: TextOptions


@dataclass(frozen=True)
class Inputs:
    """N images or texts that are ready for an engine."""

    array: NDArray[Any]
    """Prepared images as N×S×S×3, or tokens as N×T."""
    originals: Sequence[Any] = ()
    """For an upstream server: the N image files or texts that it is sent."""

    def __len__(self) -> int:
        return len(self.array)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Return the inputs of several parts as one batch, in order."""
        if len(parts) == 1:
            return parts[0]
        originals = [each for part in parts for each in part.originals]
        return cls(np.concatenate([part.array for part in parts]), originals)


class BatchEngine(Protocol[Items]):
    """Embeds an `ImageSet`, or a sequence of `Text`, in two steps. Threads may share it."""

    @property
    def batch_size(self) -> int:
        """The most inputs in one run."""

    @property
    def workers(self) -> int:
        """How many runs may be under way at once."""

    @property
    def runtime(self) -> str:
        """What computes the embeddings: `onnx`, `torch` or `upstream`."""

    def load(self, items: Items) -> Inputs:
        """Decode or tokenise some of a request's inputs, and refuse any that is bad."""

    def run(self, inputs: Inputs, *, is_alone: bool) -> Floats:
        """Return a batch's N×d embeddings. `is_alone` says that no other batch is under way."""
