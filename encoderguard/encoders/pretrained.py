"""Loading timm's and transformers' models from a `save_pretrained` folder."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as


def read_pretrained(folder: Path, *, name: str, device: torch.device) -> TorchEncoder:
    """Load a `save_pretrained` folder whose weights are safetensors."""
    with reported_as(EncoderError, f"Cannot load {name}"):
        shards = sorted(folder.glob("model*.safetensors"))
        if not shards:
            raise ValueError(
                "it has no model.safetensors, and pickled weights are never loaded as an encoder; "
                "`encoderguard import` makes a bundle from a pytorch_model.bin"
            )
        tensors = {
            key: tensor
            for shard in shards
            for key, tensor in safetensors.torch.load_file(shard).items()
        }
    return build_pretrained(folder, tensors, name=name, device=device)


def build_pretrained(
    folder: Path, tensors: Mapping[str, torch.Tensor], *, name: str, device: torch.device
) -> TorchEncoder:
    """Build a `save_pretrained` folder's model. Its `config.json` tells which library wrote it."""
    text_tower = None
    with reported_as(EncoderError, f"Cannot load {name}"):
        config = json.loads((folder / "config.json").read_bytes())
        if "architecture" in config:
            from encoderguard.encoders import timm_models

            spec, tensors = timm_models.convert(config, tensors, name)
        elif "model_type" in config:
            from encoderguard.encoders import transformers_models, two_towers

            if config["model_type"] in transformers_models.TWO_TOWER_TYPES:
                text_tower = two_towers.read_text_tower(
                    folder, config, tensors, name=name, device=device
                )
                spec, tensors = two_towers.read_image_tower(folder, config, tensors)
            else:
                spec = transformers_models.read_spec(folder, config)
        else:
            raise ValueError("its config.json is neither timm's nor transformers'")
    return TorchEncoder.from_tensors(spec, tensors, name=name, device=device, text_tower=text_tower)
