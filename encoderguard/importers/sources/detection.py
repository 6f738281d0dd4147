"""Opening a command's CHECKPOINT argument as the kind of source that suits its files."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from encoderguard.encoders import hub, pretrained, timm_models
from encoderguard.encoders.bundle import SPEC_FILE
from encoderguard.encoders.code_files import is_safetensors
from encoderguard.encoders.encoder import Encoder, warn_of_dropped_text_tower
from encoderguard.encoders.loader import load_encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.images.readers.containers import read_start
from encoderguard.importers.backbones.search import locate_backbone
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.projection_heads import NO_HEAD
from encoderguard.importers.sources.checkpoints import CheckpointSource
from encoderguard.importers.sources.source import Source
from encoderguard.importers.state_dicts import Checkpoint, read_checkpoint

_PICKLED_WEIGHTS = "pytorch_model.bin"
_WEIGHT_FILES = ("model.safetensors", _PICKLED_WEIGHTS)
_TRANSFORMERS_VITS = ("vit", "vit_msn", "vit_mae", "dinov2", "dinov2_with_registers")


class _SelfDescribingSource(Source):
    """A `save_pretrained` folder or a bundle, which describes itself."""

    def __init__(self, encoder: Encoder, input_size: int | None) -> None:
        self.name = encoder.name
        self._encoder = encoder
        self._questions = []
        if input_size and isinstance(encoder, TorchEncoder):
            self._encoder = encoder.at_size(input_size)
            if self._encoder is not encoder:
                warn_of_dropped_text_tower(encoder, "--input-size")
            self._questions = [Question("input_size", [input_size])]

    def questions(self, choices: Choices) -> Iterator[Question]:
        return iter(self._questions)

    def build(self, choices: Choices) -> Encoder:
        return self._encoder

    def findings(self, choices: Choices) -> dict[str, str]:
        spec = self._encoder.spec
        found = {"backbone": f"{spec.architecture} from {spec.library}, pooled by {spec.pooling}"}
        if spec.text:
            found["text"] = f"{spec.text.architecture}, for up to {spec.text.max_tokens} tokens"
        return found


def open_source(location: str, given: Choices, *, is_checked: bool) -> tuple[Source, Choices]:
    """Open a file, a folder or `hf:OWNER/NAME` as a source, and return it with the known choices.

    Those are the `given` choices, and any that a configuration beside the weights makes.
    `is_checked` says whether the import will be compared with expected embeddings.
    """
    if location.startswith("hf:"):
        repository = location.removeprefix("hf:")
        path = hub.download(repository)
        if not any(path.glob("*.safetensors")):
            path = hub.download(repository, _PICKLED_WEIGHTS)
    else:
        path = Path(os.path.expanduser(location))  # noqa: PTH111 - pathlib's raises on an unknown user
    if not location or not path.exists():
        raise EncoderError(f"There is no checkpoint at {location!r}. Check the path.")
    if path.is_dir():
        return _open_folder(path, given, location, is_checked=is_checked)
    # A protobuf has no signature, but an ONNX model's first field is its version.
    starts_like_onnx = read_start(path, 1) == b"\x08" and not is_safetensors(path)
    if starts_like_onnx or path.suffix.lower() == ".onnx":
        from encoderguard.importers.sources.onnx_files import OnnxSource

        return OnnxSource(path), given
    return _convert(read_checkpoint(path), path.parent, {}, given, location)


def _open_folder(
    folder: Path, given: Choices, name: str, *, is_checked: bool
) -> tuple[Source, Choices]:
    """Open a bundle or a saved model as it describes itself, or else convert its weights."""
    weights = next((folder / file for file in _WEIGHT_FILES if (folder / file).is_file()), None)
    # A model that describes itself can take another input size, but no other flag.
    size = given.input_size if given == Choices(input_size=given.input_size) else None
    if (folder / SPEC_FILE).exists() or (weights is None and (folder / "config.json").exists()):
        return _SelfDescribingSource(load_encoder(folder, device="cpu", name=name), size), given
    if weights is None:
        raise EncoderError(f"{name} is a folder, and not a saved model. Name the file in it.")
    config, checkpoint = _config(folder), read_checkpoint(weights)
    # A self-describing model that is given another size loses its crop. So its weights are
    # converted instead, if a check or a DINOv2's files can tell what the crop should be.
    is_resized = size is not None and not is_checked and not _is_dinov2(config)
    # Only transformers can build a two-tower model, so its weights are never converted.
    has_flags = given != Choices() and not is_resized and not _has_towers(config)
    with reported_as(EncoderError, f"Cannot import {name}"):
        if has_flags or _needs_converting(weights, config, checkpoint):
            # With flags, the user's code is not timm's own, so a check finds the preprocessing.
            saved = _timm_choices(config, with_preprocessing=not (has_flags and is_checked))
            return _convert(checkpoint, folder, saved, given, name)
    if weights.suffix == ".safetensors":
        del checkpoint  # Its weights are float32, and the identity depends on the saved type.
        return _SelfDescribingSource(load_encoder(folder, device="cpu", name=name), size), given
    tensors, cpu = checkpoint.dictionaries[""], torch.device("cpu")
    encoder = pretrained.build_pretrained(folder, tensors, name=name, device=cpu)
    if encoder.text_tower:
        encoder.text_tower.check()
    return _SelfDescribingSource(encoder, size), given


def _needs_converting(weights: Path, config: dict[str, Any], checkpoint: Checkpoint) -> bool:
    """Return whether a saved model's library cannot load the whole of it as it is.

    Either library would drop a projection, and transformers needs a saved image processor.
    """
    if "" not in checkpoint.dictionaries or not (_is_timms(config) or "model_type" in config):
        return True
    if _is_timms(config):
        return timm_models.ends_in_projection(config, checkpoint.dictionaries[""])
    has_processor = (weights.parent / "preprocessor_config.json").exists()
    if not _is_dinov2(config):
        return config.get("model_type") in _TRANSFORMERS_VITS and not has_processor
    extras = locate_backbone(checkpoint, Choices(), str(weights)).extras
    return bool(extras.keys() - {"classifier"}) or not has_processor


def _convert(
    checkpoint: Checkpoint, folder: Path, saved: dict[str, Any], given: Choices, name: str
) -> tuple[Source, Choices]:
    """Open a checkpoint from `folder` by its weights. `given` choices override `saved` ones."""
    with reported_as(EncoderError, f"Cannot import {name}"):
        located = locate_backbone(checkpoint, Choices(**saved | given.answered()), name)
        if located.backbone.has_transformers_layout:
            saved = _transformers_choices(folder)
    if given.input_size:
        saved.pop("resize", None)
    return CheckpointSource(located, name), Choices(**saved | given.answered())


def _config(folder: Path) -> dict[str, Any]:
    """Return the folder's `config.json`, or an empty dictionary if it has none."""
    if not (folder / "config.json").is_file():
        return {}
    with reported_as(EncoderError, f"Cannot read {folder / 'config.json'}"):
        return dict(json.loads((folder / "config.json").read_bytes()))


def _is_timms(config: dict[str, Any]) -> bool:
    return "architecture" in config and "mean" in config.get("pretrained_cfg", config)


def _has_towers(config: dict[str, Any]) -> bool:
    if "model_type" not in config:
        return False
    from encoderguard.encoders.transformers_models import NAFLEX_TYPES, TWO_TOWER_TYPES

    return config["model_type"] in TWO_TOWER_TYPES + NAFLEX_TYPES


def _is_dinov2(config: dict[str, Any]) -> bool:
    return str(config.get("model_type")).startswith("dinov2")


def _timm_choices(config: dict[str, Any], *, with_preprocessing: bool) -> dict[str, Any]:
    """Return the choices that a saved configuration makes, if it is a timm model's."""
    if not _is_timms(config):
        return {}
    pooling, preprocessing = timm_models.saved_settings(config)
    saved = {"arch": config["architecture"], "input_size": preprocessing.input_size}
    if with_preprocessing:
        saved |= _preprocessing_choices(preprocessing)
    if config.get("label_names"):
        saved["head"] = NO_HEAD
    return saved if pooling == timm_models.DEFAULT_POOLING else saved | {"pool": pooling}


def _transformers_choices(folder: Path) -> dict[str, Any]:
    """Return the choices that a ViT's or DINOv2's saved configuration and image processor make."""
    config = _config(folder)
    if config.get("model_type") not in _TRANSFORMERS_VITS:
        return {}
    if config.get("hidden_act", "gelu") != "gelu" or config.get("layer_norm_eps", 0) > 1e-6:
        raise ValueError("its config.json changes the ViT's activation or norm; export it to ONNX")
    saved = {
        "attention_heads": config.get("num_attention_heads"),
        "depth": config.get("num_hidden_layers"),
    }
    if not (folder / "preprocessor_config.json").is_file():
        return saved
    from encoderguard.encoders.transformers_models import read_preprocessing

    return saved | _preprocessing_choices(read_preprocessing(folder))


def _preprocessing_choices(found: Preprocessing) -> dict[str, Any]:
    return {
        "normalisation": "/".join(",".join(map(str, half)) for half in (found.mean, found.std)),
        "squash": found.resize_mode == "squash",
        **found.model_dump(include={"input_size", "resize", "interpolation", "crop_rounding"}),
    }
