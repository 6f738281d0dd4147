"""The two kinds of tokenizer file that a text tower can have. Both are data, and hold no code."""

import string
from collections.abc import Callable
from typing import TypeAlias

from encoderguard.encoders.spec import TokeniserKind

Tokeniser: TypeAlias = Callable[[str], list[int]]
"""A thread-safe function from a text to its tokens, with no special token added and no cut."""

TOKENISER_FILES: dict[TokeniserKind, str] = {
    "tokenizers": "text_tokenizer.json",
    "sentencepiece": "text_tokenizer.model",
}
"""The name that each kind of file has in a bundle."""

_WORD_START = "▁"
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


def parse_tokeniser(kind: TokeniserKind, content: bytes) -> Tokeniser:
    """Return the tokeniser that a file's bytes describe."""
    return _parse_json(content) if kind == "tokenizers" else _parse_sentencepiece(content)


def _parse_json(content: bytes) -> Tokeniser:
    """Parse a `tokenizer.json` of the tokenizers library, as CLIP and SigLIP 2 have."""
    from tokenizers import Tokenizer

    parsed = Tokenizer.from_buffer(content)
    # The file keeps the padding and the cut of the last call before it was saved.
    parsed.no_padding()
    parsed.no_truncation()
    # Unlike `encode`, this call lets other threads run meanwhile.
    return lambda text: parsed.encode_batch_fast([text], add_special_tokens=False)[0].ids


def _parse_sentencepiece(content: bytes) -> Tokeniser:
    """Parse SigLIP's `spiece.model`. SigLIP was trained on lower case, without punctuation."""
    from sentencepiece import SentencePieceProcessor

    parsed = SentencePieceProcessor()
    parsed.LoadFromSerializedProto(content)
    # transformers marks the start of the first word itself, behind a prefix that it then removes.
    prefix = parsed.id_to_piece(parsed.unk_id())
    prefix_tokens = len(parsed.encode(prefix))

    def tokenise(text: str) -> list[int]:
        marked = _WORD_START + text.replace(_WORD_START, " ")
        words = marked.lower().translate(_WITHOUT_PUNCTUATION).split()
        return list(parsed.encode(prefix + " ".join(words))[prefix_tokens:])

    return tokenise
