"""From what a user types as CHECKPOINT to a source, and what lies beside it to answers."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from encoderguard.encoders import pretrained
from encoderguard.encoders.bundle import SPEC_FILE
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.importers.backbones.search import locate_backbone
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.sources.checkpoints import CheckpointSource
from encoderguard.importers.sources.source import Source
from encoderguard.importers.state_dicts import read_checkpoint

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class _SelfDescribingSource(Source):
    """A `save_pretrained` folder or a bundle, which describes itself."""

    def __init__(self, folder: Path, name: str, input_size: int | None) -> None:
        self.name = name
        self._encoder = load_encoder(folder, device="cpu", name=name)
        self._questions = []
        if input_size and isinstance(self._encoder, TorchEncoder):
            self._encoder = self._encoder.at_size(input_size)
            self._questions = [Question("input_size", [input_size])]

    def questions(self, choices: Choices) -> Iterator[Question]:
        return iter(self._questions)

    def build(self, choices: Choices) -> Encoder:
        return self._encoder

    def findings(self, choices: Choices) -> dict[str, str]:
        spec = self._encoder.spec
        return {"backbone": f"{spec.architecture} from {spec.library}, pooled by {spec.pooling}"}


def open_source(place: str, given: Choices, *, is_checked: bool) -> tuple[Source, Choices]:
    """Also the choices, with those added that a configuration beside the weights makes."""
    is_on_hub = place.startswith("hf:")
    path = pretrained.download(place[3:]) if is_on_hub else Path(place).expanduser()
    if not place or not path.exists():
        raise EncoderError(f"There is no checkpoint at {place!r}. Check the path.")
    if not path.is_dir():
        return _open_file(path, given, place)
    weights = next((path / name for name in _WEIGHT_FILES if (path / name).is_file()), None)
    size = given.input_size if given == Choices(input_size=given.input_size) else None
    if (path / SPEC_FILE).exists() or (weights is None and (path / "config.json").exists()):
        return _SelfDescribingSource(path, place, size), given
    if weights is None:
        raise EncoderError(f"{place} is a folder, and not a saved model. Name the file in it.")
    # Where a crop can be found, by a check or in DINOv2's files, it is not taken to be none.
    is_resized = size is not None and not is_checked and not _dinov2_config(path)
    is_plain = (given == Choices() or is_resized) and (path / "config.json").exists()
    if is_plain and weights.suffix == ".safetensors" and not _needs_converting(weights):
        return _SelfDescribingSource(path, place, size), given
    return _open_file(weights, given, place)


def _needs_converting(weights: Path) -> bool:
    """Whether it is a DINOv2 that transformers' own classes would not give whole."""
    if not _dinov2_config(weights.parent):
        return False
    extras = locate_backbone(read_checkpoint(weights), Choices(), str(weights)).extras
    has_processor = (weights.parent / "preprocessor_config.json").exists()
    return bool(extras.keys() - {"classifier"}) or not has_processor


def _open_file(path: Path, given: Choices, name: str) -> tuple[Source, Choices]:
    with path.open("rb") as file:
        start = file.read(9)
    # A protobuf has no signature, but an ONNX model's first field is its version.
    if path.suffix.lower() == ".onnx" or (start[:1] == b"\x08" and start[8:] != b"{"):
        from encoderguard.importers.sources.onnx_files import OnnxSource

        return OnnxSource(path), given
    with reported_as(EncoderError, f"Cannot import {name}"):
        located = locate_backbone(read_checkpoint(path), given, name)
        saved = _saved_choices(path.parent) if located.backbone.like_transformers else {}
    if given.input_size:
        saved.pop("resize", None)
    unsaid = {field: value for field, value in saved.items() if asdict(given)[field] is None}
    return CheckpointSource(located, name), replace(given, **unsaid)


def _dinov2_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        return {}
    with reported_as(EncoderError, f"Cannot read {folder / 'config.json'}"):
        config = json.loads((folder / "config.json").read_bytes())
        return config if str(config.get("model_type")).startswith("dinov2") else {}


def _saved_choices(folder: Path) -> dict[str, Any]:
    if not (config := _dinov2_config(folder)):
        return {}
    if (config.get("hidden_act", "gelu"), config.get("layer_norm_eps", 1e-6)) != ("gelu", 1e-6):
        raise ValueError("its config.json changes DINOv2's activation or norm; export it to ONNX")
    saved = {
        "attention_heads": config.get("num_attention_heads"),
        "depth": config.get("num_hidden_layers"),
    }
    if not (folder / "preprocessor_config.json").is_file():
        return saved
    from encoderguard.encoders.transformers_models import read_preprocessing

    found = read_preprocessing(folder)
    return saved | {
        "normalisation": "/".join(",".join(map(str, half)) for half in (found.mean, found.std)),
        "squash": found.resize_mode == "squash",
        **found.model_dump(include={"input_size", "resize", "interpolation", "crop_rounding"}),
    }
