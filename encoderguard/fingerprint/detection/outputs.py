"""What a suspect shows of its work: vectors, bits, class scores or search results."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

OutputKind = Literal["embeddings", "bits", "scores", "rankings"]


@dataclass(frozen=True)
class SuspectOutputs:
    """A suspect's outputs, of which row i belongs to image i."""

    kind: OutputKind
    values: NDArray[Any]
    """By kind: N×d floats; N×b zeros and ones, unpacked; N×K probabilities or logits; or Q×k
    positions of images, best first, without the query itself, and with -1 after a short list."""

    @property
    def images(self) -> int:
        """The number of leading images that the outputs speak of, as queries or as results."""
        if self.kind == "rankings":
            return max(len(self.values), int(self.values.max()) + 1)
        return len(self.values)
