"""The engine that runs a two-tower model's text tower."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.encoders.text_tower import TextTower
from encoderguard.errors import ApiError, DataError, TextTooLongError
from service.engines.interface import Inputs, Text


@dataclass(frozen=True)
class TextEngine:
    """A text tower as a `BatchEngine`. It runs in torch and in fp32, whatever the images do."""

    tower: TextTower
    workers: int
    batch_size: int
    runtime: str = "torch"

    def load(self, items: Sequence[Text]) -> Inputs:
        """Tokenise texts, and cut or refuse those that are too long, as each one's options ask."""
        return Inputs(np.concatenate([self._tokenise(text) for text in items]))

    def run(self, inputs: Inputs, *, is_alone: bool) -> Floats:
        """Return the N×d embeddings of N×T tokens."""
        return self.tower.embed_tokens(inputs.array)

    def _tokenise(self, text: Text) -> Indices:
        options = text.options
        try:
            return self.tower.tokenise(
                [text.content], truncate=options.truncate, max_tokens=options.max_tokens
            )
        except TextTooLongError as error:
            message = (
                f"{text.name} is longer than the limit of {error.limit:,} tokens. "
                "Shorten it, or let `truncate` cut it."
            )
            raise ApiError(400, "text_too_long", message, param="truncate") from None
        except DataError as error:
            raise ApiError(400, "invalid_input", str(error)) from None
