"""Importing a PyTorch or safetensors checkpoint, which holds weights and no architecture."""

from collections.abc import Iterator
from functools import lru_cache
from typing import get_args

import torch

from encoderguard.encoders.spec import Activation, EncoderSpec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.errors import EncoderError
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.importers.backbones.search import LocatedBackbone
from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.projection_heads import NO_HEAD, ProjectionHead, head_question
from encoderguard.importers.sources.source import Source

_ACTIVATIONS = (*get_args(Activation), "none")


class CheckpointSource(Source):
    """A backbone that was found in a checkpoint, with any projection head beside it."""

    def __init__(self, located: LocatedBackbone, name: str) -> None:
        self.name = name
        self._located = located
        self._backbone = located.backbone
        self._load = lru_cache(maxsize=2)(self._load_uncached)

    def _head(self, choices: Choices) -> ProjectionHead | None:
        if choices.head is None or choices.head == NO_HEAD:
            return None
        return ProjectionHead(self._located, choices.head)

    def questions(self, choices: Choices) -> Iterator[Question]:
        """Yield the questions about the head, the backbone, the preprocessing and unit length."""
        yield head_question(self._located)
        head = self._head(choices)
        if head and head.has_hidden_layer:
            yield Question("head_activation", _ACTIVATIONS, ", ".join(_ACTIVATIONS))
        yield from self._backbone.questions(choices, head.input_width if head else None)
        yield from choices.preprocessing_questions(
            like_transformers=self._backbone.has_transformers_layout
        )
        yield Question("unit_length", [False, True])

    def build(self, choices: Choices) -> TorchEncoder:
        """Build the encoder. Trying another preprocessing does not load the weights again."""
        preprocessing = choices.preprocessing()
        loaded = self._load(choices.without_preprocessing())
        spec = loaded.spec.with_preprocessing(preprocessing)
        return TorchEncoder(spec, loaded.network, name=self.name, device=loaded.device)

    def _load_uncached(self, choices: Choices) -> TorchEncoder:
        converted = self._backbone.convert(choices)
        fields = converted.fields | {"preprocessing": Preprocessing.square(choices.input_size or 0)}
        tensors = {f"backbone.{key}": tensor for key, tensor in converted.tensors.items()}
        if head := self._head(choices):
            if head.input_width != fields["dimension"]:
                raise EncoderError(f"--head {choices.head} does not fit --pool {choices.pool}.")
            layers, weights = head.convert(choices.head_activation)
            fields |= {"head_layers": layers, "dimension": head.width}
            tensors |= {f"head.{key}": tensor for key, tensor in weights.items()}
        # Older releases of torch saved no `num_batches_tracked`, and no embedding depends on it.
        for key in [key for key in tensors if key.endswith(".running_mean")]:
            tensors[key.replace("running_mean", "num_batches_tracked")] = torch.tensor(0)
        spec = EncoderSpec.of(**fields, unit_length=choices.unit_length or None)
        return TorchEncoder.from_tensors(spec, tensors, name=self.name, device=torch.device("cpu"))

    def findings(self, choices: Choices) -> dict[str, str]:
        """Return the backbone, its prefix, and the modules that are kept as a head or dropped."""
        head = self._head(choices)
        kept = head.modules if head else []
        copies = [path.removesuffix(".") for path in self._located.other_copies]
        dropped = [*copies, *(module for module in self._located.extras if module not in kept)]
        return {
            "backbone": self._backbone.description,
            **self._backbone.caveats(choices),
            "prefix": self._located.prefix.removesuffix(".") or "none",
            "head": ", ".join(kept) or "none",
            "dropped": ", ".join(dropped) or "nothing",
        }
