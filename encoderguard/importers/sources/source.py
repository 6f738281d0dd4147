"""The interface that every kind of importable file has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.trials import Network
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.importers.choices import Choices, Question


class Source(ABC):
    """An opened checkpoint or model, which becomes an encoder once its questions are answered."""

    name: str
    """What error messages call the checkpoint."""

    @abstractmethod
    def questions(self, choices: Choices) -> Iterator[Question]:
        """Yield every question, whether or not `choices` answers it.

        A question may rely on the answers to those before it. So a caller stops at the first open
        question, answers it, and calls this again.
        """

    @abstractmethod
    def build(self, choices: Choices) -> Encoder:
        """Build the encoder on the CPU, from choices that answer every question."""

    def trial_network(self, choices: Choices) -> tuple[Preprocessing, Network]:
        """Return the preprocessing and the network that `build` would give, for trying a guess.

        A source that is slow to build overrides this.
        """
        encoder = self.build(choices)
        return encoder.spec.preprocessing, encoder.embed_prepared

    @abstractmethod
    def findings(self, choices: Choices) -> dict[str, str]:
        """Return what was detected, for the user to read, by subjects that include `backbone`."""
