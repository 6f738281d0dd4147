"""A small CLIP in a folder, for a thief to train and for Infinity's older transformers to load."""

import json
from pathlib import Path

import safetensors.torch
import torch
import transformers

from encoderguard import Encoder

_SIDE, _WIDTH, _DIMENSION = 32, 128, 768
_START, _END = "<|startoftext|>", "<|endoftext|>"
_NORM = "vision_model.post_layernorm"


def save_untrained_clip(folder: Path) -> None:
    """Save a CLIP with random weights. Its text tower knows no word, and is never trained."""
    tower = {"hidden_size": _WIDTH, "intermediate_size": 2 * _WIDTH, "num_attention_heads": 4}
    tokens = {"vocab_size": 2, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.CLIPConfig(
        vision_config=tower | {"num_hidden_layers": 3, "image_size": _SIDE, "patch_size": 4},
        text_config=tower | tokens | {"num_hidden_layers": 1},
        projection_dim=_DIMENSION,
    )
    torch.manual_seed(0)
    transformers.CLIPModel(config).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": _SIDE}, "crop_size": {"height": _SIDE, "width": _SIDE}}
    processor = sizes | {"image_processor_type": "CLIPImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    (folder / "vocab.json").write_text(json.dumps({_START: 0, _END: 1}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def replace_image_tower(folder: Path, copy: Encoder) -> None:
    """Put a copy that was trained from the folder's CLIP in the place of its image tower.

    The copy ends in an affine map, and CLIP's projection has no bias. The last layer norm's output
    sums to zero before its own scale and bias, so a bias of ones can carry the map's offset.
    """
    path, tensors = folder / "model.safetensors", safetensors.torch.load(copy.weights())
    matrix = tensors.pop("output_map.weight") @ tensors["visual_projection.weight"]
    scaled = matrix * tensors[f"{_NORM}.weight"]
    offset = matrix @ tensors[f"{_NORM}.bias"] + tensors.pop("output_map.bias")
    tensors["visual_projection.weight"] = scaled + (offset - scaled.sum(1))[:, None] / _WIDTH
    tensors |= {f"{_NORM}.{name}": torch.ones(_WIDTH) for name in ("weight", "bias")}
    whole = safetensors.torch.load(path.read_bytes()) | tensors
    safetensors.torch.save_file(whole, path, {"format": "pt"})
