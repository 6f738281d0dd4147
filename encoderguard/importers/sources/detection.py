"""Opening a command's CHECKPOINT argument as the kind of source that suits its files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from encoderguard.encoders import pretrained
from encoderguard.encoders.bundle import SPEC_FILE
from encoderguard.encoders.code_files import is_safetensors
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.loader import load_encoder
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import read_start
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


def open_source(location: str, given: Choices, *, is_checked: bool) -> tuple[Source, Choices]:
    """Open a file, a folder or `hf:OWNER/NAME` as a source, and return it with the known choices.

    Those are the `given` choices, and any that a configuration beside the weights makes.
    `is_checked` says whether the import will be compared with expected embeddings.
    """
    is_on_hub, repository = location.startswith("hf:"), location.removeprefix("hf:")
    path = pretrained.download(repository) if is_on_hub else Path(location).expanduser()
    if not location or not path.exists():
        raise EncoderError(f"There is no checkpoint at {location!r}. Check the path.")
    if not path.is_dir():
        return _open_file(path, given, location)
    weights = next((path / name for name in _WEIGHT_FILES if (path / name).is_file()), None)
    # A model that describes itself can take another input size, but no other flag.
    size = given.input_size if given == Choices(input_size=given.input_size) else None
    if (path / SPEC_FILE).exists() or (weights is None and (path / "config.json").exists()):
        return _SelfDescribingSource(path, location, size), given
    if weights is None:
        raise EncoderError(f"{location} is a folder, and not a saved model. Name the file in it.")
    # A self-describing model that is given another size loses its crop. So its weights are
    # converted instead, if a check or a DINOv2's files can tell what the crop should be.
    is_resized = size is not None and not is_checked and not _dinov2_config(path)
    is_self_describing = (given == Choices() or is_resized) and (path / "config.json").exists()
    if is_self_describing and weights.suffix == ".safetensors" and not _needs_converting(weights):
        return _SelfDescribingSource(path, location, size), given
    return _open_file(weights, given, location)


def _needs_converting(weights: Path) -> bool:
    """Return whether the weights are a DINOv2's that transformers cannot load as they are.

    It would drop a projection head, and it needs a saved image processor.
    """
    if not _dinov2_config(weights.parent):
        return False
    extras = locate_backbone(read_checkpoint(weights), Choices(), str(weights)).extras
    has_processor = (weights.parent / "preprocessor_config.json").exists()
    return bool(extras.keys() - {"classifier"}) or not has_processor


def _open_file(path: Path, given: Choices, name: str) -> tuple[Source, Choices]:
    # A protobuf has no signature, but an ONNX model's first field is its version.
    starts_like_onnx = read_start(path, 1) == b"\x08" and not is_safetensors(path)
    if starts_like_onnx or path.suffix.lower() == ".onnx":
        from encoderguard.importers.sources.onnx_files import OnnxSource

        return OnnxSource(path), given
    with reported_as(EncoderError, f"Cannot import {name}"):
        located = locate_backbone(read_checkpoint(path), given, name)
        saved = _saved_choices(path.parent) if located.backbone.has_transformers_layout else {}
    if given.input_size:
        saved.pop("resize", None)
    return CheckpointSource(located, name), Choices(**saved | given.answered())


def _dinov2_config(folder: Path) -> dict[str, Any]:
    """Return the folder's `config.json` if it is a DINOv2's, and an empty dictionary if not."""
    if not (folder / "config.json").is_file():
        return {}
    with reported_as(EncoderError, f"Cannot read {folder / 'config.json'}"):
        config = json.loads((folder / "config.json").read_bytes())
        return config if str(config.get("model_type")).startswith("dinov2") else {}


def _saved_choices(folder: Path) -> dict[str, Any]:
    """Return the choices that a DINOv2's saved configuration and image processor make."""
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
