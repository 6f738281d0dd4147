"""The interface that every kind of backbone in a checkpoint has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Tensors

OTHER_ARCHITECTURE = (
    "If timm built the model, name its architecture with --arch. Otherwise export it to ONNX."
)
"""The advice for weights that fit no architecture that is known without its name."""


@dataclass(frozen=True)
class ConvertedBackbone:
    """A backbone in the form that a bundle stores."""

    fields: dict[str, Any]
    """The fields of the `EncoderSpec` that the backbone decides."""
    tensors: Tensors
    """The weights, under the names that the spec's architecture gives them."""


class Backbone(ABC):
    """A checkpoint's backbone, made from the tensors under its prefix, less that prefix."""

    description: str
    """What kind of backbone was detected, for the user to read."""
    width: int
    """The width of the backbone's features."""
    extras: Tensors
    """The tensors under the prefix that the architecture has no place for, such as `fc`."""

    has_transformers_layout = False
    """Whether the weights have the names that the transformers library gives them."""
    is_often_given_a_head = False
    """Whether a head beside the backbone may well be part of the embedding, as with DINOv2."""
    classifiers: tuple[str, ...] = ()
    """How the names of the extras start that the architecture itself calls its classifier."""
    projection: str | None = None
    """The module among the extras that is known to be part of the embedding, as with CLIP."""

    @abstractmethod
    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Yield the questions about the backbone, which must include `input_size`.

        A question may rely on the answers to those before it. `head_input` is the input width of
        the chosen projection head, if there is one.
        """

    @abstractmethod
    def convert(self, choices: Choices) -> ConvertedBackbone:
        """Return the backbone as a bundle stores it, once every question has been answered."""

    def head_inputs(self) -> set[int]:
        """Return the widths that the backbone's poolings give, one of which a head must take."""
        return {self.width}

    def caveats(self, choices: Choices) -> dict[str, str]:
        """Return what the user must know of the backbone besides its description, by subject."""
        return {}
