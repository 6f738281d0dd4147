"""What every kind of backbone in a checkpoint can do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from encoderguard.importers.choices import Choices, Question
from encoderguard.importers.state_dicts import Tensors


@dataclass(frozen=True)
class ConvertedBackbone:
    fields: dict[str, Any]
    """Those of the description that the backbone decides."""
    tensors: Tensors


class Backbone(ABC):
    """Made from the tensors under its prefix, with that prefix taken off."""

    description: str
    width: int
    extras: Tensors
    """The tensors under the prefix that the architecture has no place for, such as `fc`."""

    like_transformers = False
    is_often_given_a_head = False

    @abstractmethod
    def questions(self, choices: Choices, head_input: int | None) -> Iterator[Question]:
        """Among them `input_size`. A question may rely on the answers to those before it."""

    @abstractmethod
    def convert(self, choices: Choices) -> ConvertedBackbone: ...

    def head_inputs(self) -> set[int]:
        """The widths that its poolings give."""
        return {self.width}
