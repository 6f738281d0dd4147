"""Tiny two-tower models with random weights and real tokenizers, saved as transformers saves."""

import io

import sentencepiece
import tokenizers
import torch
import transformers

from encoderguard import EncoderGuardError
from encoderguard.encoders.hub import download
from tests.harness.processes import unavailable

KINDS = ("siglip", "clip", "siglip2")
DIMENSION = 32
MAX_TOKENS = 16
IMAGE_SIZE = 32

_WORDS = "cat dog car tree house boat bird horse red green blue small large two black white"
_CORPUS = [
    f"a photo of a {one} and the {other}" for one in _WORDS.split() for other in ("cat", "dog")
]
_CORPUS += ["the quick brown fox jumps over the lazy dog 0 1 2 3 4 5 6 7 8 9"]
_TOWER = {
    "hidden_size": DIMENSION,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def two_tower_folder(folder, kind="siglip"):
    """Save a model and its processor in `folder`, and return it. Every call gives the same model.

    `siglip2` is a SigLIP 2 of a fixed resolution: the model type `siglip`, with Gemma's tokenizer.
    """
    folder.mkdir(parents=True, exist_ok=True)
    make_tokenizer = {
        "siglip": _siglip_tokenizer,
        "clip": _clip_tokenizer,
        "siglip2": _gemma_tokenizer,
    }
    tokenizer = make_tokenizer[kind](folder)
    towers = {
        "vision_config": _TOWER | {"image_size": IMAGE_SIZE, "patch_size": 8},
        "text_config": _TOWER
        | {
            "vocab_size": len(tokenizer),
            "max_position_embeddings": MAX_TOKENS,
            "bos_token_id": tokenizer.bos_token_id,
            "eos_token_id": tokenizer.eos_token_id,
            "pad_token_id": tokenizer.pad_token_id,
        },
    }
    square = {"height": IMAGE_SIZE, "width": IMAGE_SIZE}
    if kind == "clip":
        for tower in towers.values():
            tower["hidden_size"] = 24  # Only the projections lead to the shared space.
        config = transformers.CLIPConfig(**towers, projection_dim=DIMENSION)
        images = transformers.CLIPImageProcessor(
            size={"shortest_edge": IMAGE_SIZE}, crop_size=square
        )
        processor = transformers.CLIPProcessor(images, tokenizer)
    else:
        config = transformers.SiglipConfig(**towers)
        images = transformers.SiglipImageProcessor(
            size=square, resample=3 if kind == "siglip" else 2
        )
        processor = transformers.SiglipProcessor(images, tokenizer)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _siglip_tokenizer(folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS),
        model_writer=model,
        vocab_size=330,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=1.0,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(model.getvalue())
    return transformers.SiglipTokenizer(
        str(folder / "spiece.model"), model_max_length=MAX_TOKENS, model_input_names=["input_ids"]
    )


def _vocabulary(symbols, words):
    """Return a byte-pair vocabulary and merges, which join each word's symbols from the left."""
    merges = [("".join(word[:n]), word[n]) for word in words for n in range(1, len(word))]
    merges = list(dict.fromkeys(merges))
    pieces = dict.fromkeys([*symbols, *map("".join, merges)])
    return {piece: index for index, piece in enumerate(pieces)}, merges


def _clip_tokenizer(folder):
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words = [[*word[:-1], f"{word[-1]}</w>"] for word in f"photo of {_WORDS}".split()]
    vocab, merges = _vocabulary([*letters, *(f"{letter}</w>" for letter in letters)], words)
    vocab |= {"<|startoftext|>": len(vocab), "<|endoftext|>": len(vocab) + 1}
    return transformers.CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=MAX_TOKENS)


def _gemma_tokenizer(folder):
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
    symbols = [
        *special,
        *(f"<0x{byte:02X}>" for byte in range(256)),
        *"▁abcdefghijklmnopqrstuvwxyz",
    ]
    vocab, merges = _vocabulary(symbols, [f"▁{word}" for word in f"a photo of {_WORDS}".split()])
    return transformers.GemmaTokenizer(
        vocab=vocab,
        merges=merges,
        add_bos_token=False,
        add_eos_token=True,
        padding_side="right",
        model_input_names=["input_ids"],
    )


def published_siglip():
    """Return the hub's name of a real SigLIP, once its files have been downloaded."""
    try:
        download(name := "google/siglip-base-patch16-224")
    except EncoderGuardError as error:
        unavailable(str(error))
    return name
