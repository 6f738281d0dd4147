"""The text tower of a two-tower model, which embeds texts in the same space as the images."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from encoderguard.arrays import Floats
from encoderguard.embeddings import require_finite
from encoderguard.encoders.networks import identifying_bytes, save_tensors, stored_copies
from encoderguard.encoders.spec import TextSpec
from encoderguard.encoders.tokenisers import TOKENISER_FILES, Tokeniser, parse_tokeniser
from encoderguard.errors import DataError, EncoderError, TextTooLongError, reported_as
from encoderguard.texts import Truncation

TEXT_WEIGHTS_FILE = "text_model.safetensors"
TEXTS_PER_BATCH = 32
_FIRST_CHARACTERS = 8192  # How much of a text is tokenised at first, in case it is very long.


class TextTower:
    """A tokeniser and a network, which together turn texts into embeddings.

        embeddings = tower.embed_tokens(tower.tokenise(["a photo of a cat"]))

    Several threads may call both methods at once, and a text's embedding does not depend on the
    other texts in its batch. The tokeniser and the network are built when they are first used.
    """

    def __init__(
        self,
        spec: TextSpec,
        tensors: Mapping[str, Tensor],
        tokeniser_file: bytes,
        *,
        name: str,
        device: torch.device,
    ) -> None:
        """Keep the weights, under their published names, and the bytes of the tokeniser's file."""
        self.spec = spec
        self.max_tokens = spec.max_tokens
        self.name = name
        self.device = device
        self._tensors = tensors
        self._tokeniser_file = tokeniser_file

    def tokenise(
        self, texts: Sequence[str], *, truncate: Truncation = "end", max_tokens: int | None = None
    ) -> NDArray[np.int64]:
        """Return the N×T tokens of N texts, padded to the tower's `max_tokens` as in training.

        A text may have the tower's number of tokens, or `max_tokens` if that is fewer. Its special
        tokens count, and are never cut. A longer text loses its `end` or its `start`, as `truncate`
        says, and with `none` it raises `TextTooLongError`. Any other fault raises `DataError`.
        """
        spec = self.spec
        limit = self.max_tokens if max_tokens is None else min(max_tokens, self.max_tokens)
        special = len(spec.start_tokens) + len(spec.end_tokens)
        room = limit - special
        if room < 1:
            raise DataError(f"max_tokens must be at least {special + 1}, not {max_tokens}.")
        if truncate not in get_args(Truncation):
            raise DataError(f"truncate is 'end', 'start' or 'none', not {truncate!r}.")
        require_texts(texts)
        rows = np.full((len(texts), self.max_tokens), spec.pad_token, np.int64)
        for index, text in enumerate(texts):
            tokens, is_whole = self._enough_tokens(text, from_end=truncate == "start")
            if truncate == "none" and len(tokens) > room:
                raise TextTooLongError(index, len(tokens) + special, limit, is_exact=is_whole)
            kept = tokens[-room:] if truncate == "start" else tokens[:room]
            row = [*spec.start_tokens, *kept, *spec.end_tokens]
            first = 0 if spec.padding_side == "right" else self.max_tokens - len(row)
            rows[index, first : first + len(row)] = row
        return rows

    def embed_tokens(self, tokens: NDArray[np.int64]) -> Floats:
        """Return the float32 N×d embeddings of the N×T tokens that `tokenise` gave."""
        rows = np.empty((len(tokens), self.spec.dimension), np.float32)
        for start in range(0, len(tokens), TEXTS_PER_BATCH):
            batch = torch.tensor(tokens[start : start + TEXTS_PER_BATCH], device=self.device)
            network, mask = self._network, self._attention_mask(batch)
            with torch.inference_mode():
                rows[start : start + len(batch)] = network(batch, mask).cpu().numpy()
        require_finite(rows, f"The text tower of {self.name}")
        return rows

    def check(self) -> None:
        """Build the tokeniser and the network, and raise `EncoderError` if they fail on a text."""
        with reported_as(EncoderError, f"The text tower of {self.name} does not run"):
            self.embed_tokens(self.tokenise(["a photo of a cat"]))

    def files(self) -> dict[str, bytes]:
        """Return the content of the tower's files in a bundle, by name."""
        return {
            TEXT_WEIGHTS_FILE: save_tensors(self._tensors),
            TOKENISER_FILES[self.spec.tokeniser]: self._tokeniser_file,
        }

    def identifying_bytes(self) -> Iterator[bytes]:
        """Yield the weights and the tokeniser in the form that an encoder's identity hashes."""
        yield from identifying_bytes(stored_copies(self._tensors))
        yield self._tokeniser_file

    @cached_property
    def _tokeniser(self) -> Tokeniser:
        with reported_as(EncoderError, f"The tokenizer of {self.name} is damaged"):
            return parse_tokeniser(self.spec.tokeniser, self._tokeniser_file)

    @cached_property
    def _network(self) -> nn.Module:
        from encoderguard.encoders.transformers_models import load_text_network

        network = load_text_network(self.spec, self._tensors, f"the text tower of {self.name}")
        return network.to(self.device).eval()

    def _enough_tokens(self, text: str, *, from_end: bool) -> tuple[list[int], bool]:
        """Return a text's tokens and True, or for a very long text those of one end and False.

        That end has at least twice the tokens that fit, so a word that it splits is never kept.
        """
        characters = _FIRST_CHARACTERS
        while characters < len(text):
            tokens = self._tokeniser(text[-characters:] if from_end else text[:characters])
            if len(tokens) > 2 * self.max_tokens:
                return tokens, False
            characters *= 8
        return self._tokeniser(text), True

    def _attention_mask(self, tokens: Tensor) -> Tensor | None:
        """Return N×T flags that are false at the padding, or None if the network reads padding."""
        spec = self.spec
        if not spec.masks_padding:
            return None
        is_right = spec.padding_side == "right"
        from_padded_side = tokens.flip(1) if is_right else tokens
        padding = (from_padded_side == spec.pad_token).long().cumprod(1).sum(1, keepdim=True)
        if is_right and spec.end_tokens[-1:] == (spec.pad_token,):
            padding -= 1  # The first of these tokens ends the text.
        mask = torch.arange(self.max_tokens, device=self.device) >= padding
        return mask.flip(1) if is_right else mask


def require_texts(texts: Sequence[str]) -> None:
    """Raise `DataError` unless `texts` is a sequence of strings that are valid Unicode."""
    if isinstance(texts, str):
        raise DataError("Give a list of texts, and not one string.")
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise DataError(f"Text {index} must be a string, not {type(text).__name__}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise DataError(
                f"Text {index} is not valid Unicode: character {error.start} is half of a "
                "surrogate pair. Remove it."
            ) from None
