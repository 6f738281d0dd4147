"""The checks on an uploaded encoder. As many as possible come before its network is built."""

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
from encoderguard.encoders.text_tower import TEXT_WEIGHTS_FILE
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.readers.containers import list_zip

# The limit on each value of a transformers configuration whose key ends in one of these words.
# A list counts as its sum, in which each item is at least 1.
_CONFIG_LIMITS = {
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


def load_checked_encoder(path: Path, name: str, max_parameters: int, device: str) -> Encoder:
    """Load the zipped bundle at `path`, unless it is broken, brings code or is over a limit.

    The arbitrator embeds no text. So a text tower counts towards the parameters and the identity,
    but its network is never built and its tokenizer is never parsed.
    """
    with reported_as(EncoderError, f"Cannot read {name}"):
        spec, contents = bundle_contents(list_zip(path), name)
    if spec.dimension > MAX_DIMENSION:
        raise EncoderError(
            f"The limit is {MAX_DIMENSION:,} dimensions, and {name} has {spec.dimension:,}."
        )
    if spec.library == "onnx":
        from arbitrator.suspects.uploaded.onnx_validation import check_onnx_model

        parameters = check_onnx_model(contents["model.onnx"], name)
    else:
        _check_config(spec.config or {}, name)
        stored = _check_weights(contents[TorchEncoder.weights_file], name)
        parameters = max(stored, _described_parameters(spec))
    if spec.text:
        parameters += _check_weights(contents[TEXT_WEIGHTS_FILE], name)
    if parameters > max_parameters:
        raise EncoderError(
            f"The limit is {max_parameters:,} parameters, and {name} has {parameters:,}."
        )
    encoder = build_encoder(spec, contents, name=name, device=resolve_device(device), strict=True)
    encoder.check()
    return encoder


def _check_weights(weights: bytes, name: str) -> int:
    """Refuse weights that are damaged or not finite, and return how many there are."""
    with reported_as(EncoderError, f"The weights in {name} are damaged"):
        tensors = safetensors.torch.load(weights)
        for key, tensor in tensors.items():
            if not tensor.float().isfinite().all():
                raise EncoderError(f"The weight {key} of {name} holds NaN or infinite values.")
    return sum(tensor.numel() for tensor in tensors.values())


def _described_parameters(spec: EncoderSpec) -> int:
    """Count the parameters of the network that `spec` describes, or return 0 for no count.

    A few lines can describe a huge network, so it is built on the meta device, which takes no
    memory.
    """
    is_plain = not spec.head_layers and (spec.mapped_from or 0) <= MAX_DIMENSION
    if spec.library == "encoderguard" and is_plain:
        return 0  # It cannot be large, and the meta device takes seconds to start.
    # Some networks cannot be built on the meta device. Loading then reports any real fault, and
    # runs under the memory limit.
    with suppress(EncoderError), torch.device("meta"):
        return sum(parameter.numel() for parameter in build_network(spec).parameters())
    return 0


def _check_config(config: dict[str, Any], name: str) -> None:
    if config.get("auto_map"):
        raise EncoderError(f"The configuration of {name} asks for remote code, in auto_map.")
    for key, value in config.items():
        limit = next((n for end, n in _CONFIG_LIMITS.items() if key.endswith(end)), math.inf)
        if sum(_sizes(value)) > limit:
            raise EncoderError(
                f"In the configuration of {name}, {key} is over the limit of {limit:,}."
            )


def _sizes(value: Any) -> Iterator[float]:
    for item in value if isinstance(value, list) else [value]:
        yield max(1, abs(item)) if isinstance(item, int | float) else 1
