"""What an uploaded encoder must be. All that can be is checked before any network is built."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from arbitrator.limits import MAX_DIMENSION
from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import build_network
from encoderguard.encoders.bundle import build_encoder, bundle_contents
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import list_zip

# By the end of a key in a transformers configuration. For a list, its sum and length count.
_CONFIG_BOUNDS = {
    "layers": 128,
    "depths": 256,
    "stages": 16,
    "heads": 512,
    "tokens": 256,
    "channels": 16,
    "labels": 100_000,
    "ratio": 64,
    "image_size": 4096,
    "patch_size": 256,
    "window_size": 64,
    "size": 65_536,
    "sizes": 65_536,
    "dim": 65_536,
}


def admit(path: Path, name: str, max_parameters: int, device: str) -> Encoder:
    with reported_as(EncoderError, f"Cannot read {name}"):
        spec, weights = bundle_contents(list_zip(path), name)
    if spec.dimension > MAX_DIMENSION:
        raise EncoderError(
            f"The limit is {MAX_DIMENSION:,} dimensions, and {name} has {spec.dimension:,}."
        )
    if spec.library == "onnx":
        from arbitrator.suspects.uploaded.onnx_validation import checked_parameters

        parameters = checked_parameters(weights, name)
    else:
        _check_config(spec.config or {}, name)
        parameters = max(_checked_tensors(weights, name), _described_parameters(spec))
    if parameters > max_parameters:
        raise EncoderError(
            f"The limit is {max_parameters:,} parameters, and {name} has {parameters:,}."
        )
    encoder = build_encoder(spec, weights, name=name, device=resolve_device(device), strict=True)
    encoder.check()
    return encoder


def _checked_tensors(weights: bytes, name: str) -> int:
    with reported_as(EncoderError, f"The weights in {name} are damaged"):
        tensors = safetensors.torch.load(weights)
        for key, tensor in tensors.items():
            if not tensor.float().isfinite().all():
                raise EncoderError(f"The weight {key} of {name} holds NaN or infinite values.")
    return sum(tensor.numel() for tensor in tensors.values())


def _described_parameters(spec: EncoderSpec) -> int:
    """A few lines can describe a huge network. On the meta device it takes no memory."""
    is_plain = not spec.head_layers and (spec.mapped_from or 0) <= MAX_DIMENSION
    if spec.library == "encoderguard" and is_plain:
        return 0  # It cannot be large, and the meta device takes seconds to start.
    # Some networks cannot be built there. Loading names any real fault, under the memory cap.
    with suppress(EncoderError), torch.device("meta"):
        return sum(parameter.numel() for parameter in build_network(spec).parameters())
    return 0


def _check_config(config: dict[str, Any], name: str) -> None:
    if config.get("auto_map"):
        raise EncoderError(f"The configuration of {name} asks for remote code, in auto_map.")
    for key, value in config.items():
        bound = next((most for end, most in _CONFIG_BOUNDS.items() if key.endswith(end)), math.inf)
        if sum(_sizes(value)) > bound:
            raise EncoderError(
                f"In the configuration of {name}, {key} is over the limit of {bound:,}."
            )


def _sizes(value: Any) -> Iterator[float]:
    for item in value if isinstance(value, list) else [value]:
        yield max(1, abs(item)) if isinstance(item, int | float) else 1
