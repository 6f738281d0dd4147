"""Something that becomes an encoder once its questions are answered."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from encoderguard.encoders.encoder import Encoder
from encoderguard.importers.choices import Choices, Question


class Source(ABC):
    name: str

    @abstractmethod
    def questions(self, choices: Choices) -> Iterator[Question]:
        """Answered or not. The caller stops at the first open one, and asks again."""

    @abstractmethod
    def build(self, choices: Choices) -> Encoder: ...

    @abstractmethod
    def findings(self, choices: Choices) -> dict[str, str]:
        """What was detected, for the user to read."""
