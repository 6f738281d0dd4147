"""Downloading a model's folder from Hugging Face. It does not import torch."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from encoderguard.errors import EncoderError, reported_as

_DESCRIBING_FILES = (
    "config.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "tokenizer.json",
    "tokenizer.model",
    "spiece.model",
    "vocab.json",
    "merges.txt",
)


def download(repository: str, weights: str = "model*.safetensors") -> Path:
    """Download the configuration, tokenizer and `weights` of `OWNER/NAME`, into one folder."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    wanted = [*_DESCRIBING_FILES, weights]
    context = f"Cannot download {repository!r} from Hugging Face"
    with reported_as(EncoderError, context), ExitStack() as afterwards:
        # Outside a terminal, the hub's progress bars would clutter a log.
        if not sys.stderr.isatty() and not are_progress_bars_disabled():
            disable_progress_bars()
            afterwards.callback(enable_progress_bars)
        # Some mirrors report a commit for a model, and then cannot list that commit's files. So the
        # commit is the one that config.json is served from, which names the file's cached folder.
        commit = None
        with suppress(EntryNotFoundError):
            commit = Path(hf_hub_download(repository, "config.json")).parent.name
        return Path(snapshot_download(repository, revision=commit, allow_patterns=wanted))
