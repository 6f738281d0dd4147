"""Encoders that PyTorch runs, stored as safetensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn
from typing_extensions import override

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.architectures import OUTPUT_MAP, build_network
from encoderguard.encoders.encoder import Encoder, normalise
from encoderguard.encoders.networks import (
    identifying_bytes,
    load_weights,
    save_tensors,
    stored_copies,
)
from encoderguard.encoders.spec import EncoderSpec
from encoderguard.encoders.text_tower import TextTower
from encoderguard.images.tensors import to_tensor


def move_to_device(network: nn.Module, device: torch.device) -> nn.Module:
    """Move a network to the device in the channels-last layout, in which convolutions are fast."""
    placed: nn.Module = network.to(device=device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return placed


class TorchEncoder(Encoder):
    """An encoder whose `network` is a PyTorch module, which can be trained further.

    In a two-tower model, `network` is the image tower with its projection. A copy with other
    weights or another input size has no text tower.
    """

    weights_file = "model.safetensors"

    def __init__(
        self,
        spec: EncoderSpec,
        network: nn.Module,
        *,
        name: str,
        device: torch.device,
        tensors: Mapping[str, Tensor] | None = None,
        text_tower: TextTower | None = None,
    ) -> None:
        """Wrap a network, which is moved to `device` and put in eval mode.

        `tensors` are the weights as they were stored. They are kept for saving and for the
        identity, because loading may have renamed them or widened their type.
        """
        super().__init__(spec, name, device, text_tower)
        self.network = move_to_device(network, device).eval()
        self._tensors = tensors

    @classmethod
    def from_tensors(
        cls,
        spec: EncoderSpec,
        tensors: Mapping[str, Tensor],
        *,
        name: str,
        device: torch.device,
        strict: bool = False,
        text_tower: TextTower | None = None,
    ) -> TorchEncoder:
        """Build the network that the spec describes, and load the tensors into it.

        With `strict`, unused weights in a transformers model are an error instead of a warning.
        """
        if spec.library == "transformers":
            network = _load_transformers(spec, tensors, name, strict=strict)
        else:
            network = build_network(spec)
            load_weights(network, tensors, name)
        return cls(spec, network, name=name, device=device, tensors=tensors, text_tower=text_tower)

    @override
    def weights(self) -> bytes:
        return save_tensors(self._tensors or self.network.state_dict())

    @override
    def untrained(self, seed: int) -> TorchEncoder:
        network = build_network(self.spec, seed)
        return TorchEncoder(self.spec, network, name=f"{self.name}, untrained", device=self.device)

    def with_current_weights(self) -> TorchEncoder:
        """Return a copy that stores the network's current weights.

        Call this after training, since a loaded encoder saves and hashes the weights as loaded.
        """
        tensors = self.network.state_dict()
        if self.spec.library == "transformers":
            from encoderguard.encoders.transformers_models import published_tensors

            tensors = published_tensors(self.network) | _output_map_tensors(tensors)
        copied = {key: tensor.clone() for key, tensor in tensors.items()}
        return TorchEncoder.from_tensors(self.spec, copied, name=self.name, device=self.device)

    def at_size(self, input_size: int) -> TorchEncoder:
        """Return the encoder at another input size, with no margin cropped after scaling."""
        sizes = {"input_size": input_size, "resize": input_size}
        preprocessing = self.spec.preprocessing.model_copy(update=sizes)
        if preprocessing == self.spec.preprocessing:
            return self
        spec = self.spec.with_preprocessing(preprocessing)
        tensors = dict(self.stored_tensors())
        resized = TorchEncoder.from_tensors(spec, tensors, name=self.name, device=self.device)
        resized.check()
        return resized

    @override
    def _forward(self, pixels: Pixels) -> Floats:
        inputs = normalise(to_tensor(pixels, self.device), self.spec.preprocessing)
        with torch.inference_mode():
            embeddings: Floats = self.network(inputs).float().cpu().numpy()
        return embeddings

    @override
    def _identifying_bytes(self) -> Iterator[bytes]:
        return identifying_bytes(self.stored_tensors())

    def stored_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the name and a CPU copy of each weight as a bundle stores it, in order of name."""
        return stored_copies(self._tensors or self.network.state_dict())


def _output_map_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: tensor for key, tensor in tensors.items() if key.startswith(f"{OUTPUT_MAP}.")}


def _load_transformers(
    spec: EncoderSpec, tensors: Mapping[str, Tensor], name: str, *, strict: bool
) -> nn.Module:
    """Load a transformers model and, if the spec has one, the output map that follows it."""
    from encoderguard.encoders import transformers_models

    if not spec.mapped_from:
        return transformers_models.load(spec, tensors, name, strict=strict)
    mapping = nn.ModuleDict({OUTPUT_MAP: nn.Linear(spec.mapped_from, spec.dimension)})
    map_tensors = _output_map_tensors(tensors)
    load_weights(mapping, map_tensors, name)
    published = {key: tensors[key] for key in tensors.keys() - map_tensors.keys()}
    backbone = transformers_models.load(spec, published, name, strict=strict)
    return nn.Sequential(OrderedDict(backbone=backbone, **mapping))
