"""Models as Hugging Face keeps them: a `save_pretrained` folder, or a name on the hub."""

import json
from pathlib import Path

import safetensors.torch
import torch

from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as


def download(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    wanted = ["config.json", "preprocessor_config.json", "model*.safetensors"]
    with reported_as(EncoderError, f"Cannot download {repository!r} from Hugging Face"):
        return Path(snapshot_download(repository, allow_patterns=wanted))


def read_pretrained(folder: Path, *, name: str, device: torch.device) -> TorchEncoder:
    with reported_as(EncoderError, f"Cannot load {name}"):
        config = json.loads((folder / "config.json").read_bytes())
        shards = sorted(folder.glob("model*.safetensors"))
        if not shards:
            raise ValueError("it has no model.safetensors, and pickled weights are never loaded")
        tensors = {
            key: tensor
            for shard in shards
            for key, tensor in safetensors.torch.load_file(shard).items()
        }
        if "architecture" in config:
            from encoderguard.encoders import timm_models

            spec, tensors = timm_models.convert(config, tensors)
        elif "model_type" in config:
            from encoderguard.encoders import transformers_models

            spec = transformers_models.describe(folder, config)
        else:
            raise ValueError("its config.json is neither timm's nor transformers'")
    return TorchEncoder.from_tensors(spec, tensors, name=name, device=device)
