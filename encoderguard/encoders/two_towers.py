"""Reading CLIP, SigLIP and SigLIP 2 from a `save_pretrained` folder, as two separate towers.

The image tower becomes an ordinary transformers encoder, which is also how a folder that holds
that tower alone is read. Each tower gets copies of its weights: the tensors of one file share its
memory, so neither tower could otherwise be freed while the other is in use.
"""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from encoderguard.encoders.spec import EncoderSpec, TextSpec, TokeniserKind
from encoderguard.encoders.text_tower import TextTower
from encoderguard.encoders.tokenisers import parse_tokeniser
from encoderguard.encoders.transformers_models import (
    configuration,
    quiet,
    read_preprocessing,
    stored_config,
)
from encoderguard.errors import reported_as

logger = logging.getLogger(__name__)

_TEXT_WEIGHTS = ("text_model.", "text_projection.")
# These turn a cosine into a logit, and have no part in an embedding.
_SCORING_WEIGHTS = ("logit_scale", "logit_bias")
_VOCABULARY_FILES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")
_TRIAL_TEXTS = (
    "a photo of a cat",
    "  Two DOGS,\tand the owner's 1984 car:\nblack/white!  ",
    "Café cafe\u0301 \ufb01n 猫 🐈",
)


def read_image_tower(
    folder: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[EncoderSpec, dict[str, Tensor]]:
    """Return the spec and the weights of the image tower, with its projection if it has one."""
    architecture, fields = _tower_config(config, "vision")
    settings = configuration(architecture, fields)
    if not getattr(settings, "vision_use_head", True):
        raise ValueError("its image tower has no pooling head, so it gives no embedding")
    is_projected = config["model_type"] == "clip" or "visual_projection.weight" in tensors
    spec = EncoderSpec.of(
        library="transformers",
        architecture=architecture,
        pooling="projection" if is_projected else "pooler",
        preprocessing=read_preprocessing(folder).by_torch(),
        dimension=settings.projection_dim if is_projected else settings.hidden_size,
        config=fields,
    )
    others = _TEXT_WEIGHTS + _SCORING_WEIGHTS
    return spec, {key: tensors[key].clone() for key in tensors if not key.startswith(others)}


@quiet()
def read_text_tower(
    folder: Path,
    config: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
    *,
    name: str,
    device: torch.device,
) -> TextTower | None:
    """Return the text tower, or None if the folder has no such tower or no tokenizer for it."""
    if config["model_type"].endswith("_vision_model"):
        return None
    if not any((folder / file).is_file() for file in _VOCABULARY_FILES):
        logger.warning(
            f"{name} has no tokenizer, so it embeds images only. "
            "For text, save its processor in the same folder."
        )
        return None
    architecture, fields = _tower_config(config, "text")
    settings = configuration(architecture, fields)
    with reported_as(ValueError, "its tokenizer cannot be read"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if len(tokenizer) > settings.vocab_size:
        raise ValueError(
            f"its tokenizer has {len(tokenizer):,} tokens, and its text tower knows "
            f"{settings.vocab_size:,}; save the model's own tokenizer there"
        )
    kind, content = _matching_file(folder, tokenizer)
    start_tokens, end_tokens = _special_tokens(tokenizer)
    is_clip = config["model_type"] == "clip"
    spec = TextSpec(
        architecture=architecture,
        config=fields,
        dimension=settings.projection_dim if is_clip else settings.projection_size,
        tokeniser=kind,
        max_tokens=settings.max_position_embeddings,
        start_tokens=start_tokens,
        end_tokens=end_tokens,
        pad_token=tokenizer.pad_token_id,
        padding_side=tokenizer.padding_side,
        masks_padding="attention_mask" in tokenizer.model_input_names,
    )
    own = {key: tensors[key].clone() for key in tensors if key.startswith(_TEXT_WEIGHTS)}
    return TextTower(spec, own, content, name=name, device=device)


def _tower_config(config: Mapping[str, Any], side: str) -> tuple[str, dict[str, Any]]:
    """Return the model type and the configuration of the `vision` or the `text` tower."""
    model_type = config["model_type"]
    if model_type.endswith("_vision_model"):
        return model_type, stored_config(config)
    # An early CLIP has a second dictionary, which transformers prefers.
    fields = config.get(f"{side}_config_dict")
    if fields is None:
        fields = config.get(f"{side}_config") or {}
    if model_type == "clip":  # A tower's own value is a default that the whole model ignores.
        width = config.get("projection_dim", transformers.CLIPConfig.projection_dim)
        fields = fields | {"projection_dim": width}
    return f"{model_type}_{side}_model", stored_config(fields)


def _matching_file(folder: Path, tokenizer: Any) -> tuple[TokeniserKind, bytes]:
    """Return the kind and the bytes of a file that splits texts as transformers' tokenizer does."""
    expected = [tokenizer.encode(text, add_special_tokens=False) for text in _TRIAL_TEXTS]
    for kind, content in _candidate_files(folder, tokenizer):
        if list(map(parse_tokeniser(kind, content), _TRIAL_TEXTS)) == expected:
            return kind, content
    raise ValueError(
        f"its {type(tokenizer).__name__} splits texts in a way that is not supported; "
        "remove the tokenizer's files to embed images only"
    )


def _candidate_files(folder: Path, tokenizer: Any) -> Iterator[tuple[TokeniserKind, bytes]]:
    """Yield the folder's own file first, which keeps the identity when transformers is upgraded."""
    if hasattr(tokenizer, "backend_tokenizer"):
        if (folder / "tokenizer.json").is_file():
            yield "tokenizers", (folder / "tokenizer.json").read_bytes()
        yield "tokenizers", tokenizer.backend_tokenizer.to_str().encode()
    elif hasattr(tokenizer, "sp_model") and len(tokenizer) == tokenizer.vocab_size:
        yield "sentencepiece", Path(tokenizer.vocab_file).read_bytes()


def _special_tokens(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the tokens that transformers' tokenizer puts before a text, and those after it."""
    encoded = tokenizer(_TRIAL_TEXTS[0], return_special_tokens_mask=True)
    tokens, is_added = encoded["input_ids"], encoded["special_tokens_mask"]
    return tokens[: is_added.index(0)], tokens[len(tokens) - is_added[::-1].index(0) :]
