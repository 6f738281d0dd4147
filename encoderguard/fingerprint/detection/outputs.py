"""What a suspect shows of its work: vectors, bits, class scores or search results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from encoderguard.fingerprint.detection.output_kinds import OutputKind

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["OutputKind", "SuspectOutputs"]


@dataclass(frozen=True)
class SuspectOutputs:
    """A suspect's outputs, of which row i belongs to image i."""

    kind: OutputKind
    values: NDArray[Any]
    """By kind: N×d floats; N×b zeros and ones, unpacked; N×K probabilities or logits; or Q×k
    positions of images, best first, without the query itself, and with -1 after a short list."""

    @classmethod
    def of(cls, array: NDArray[Any], kind: OutputKind, *, images: int, name: str) -> Self:
        """Take an array as the outputs for the first of so many `images`, or raise `DataError`.

        Bits may be packed or not, scores may be labels, and rankings may include each query.
        An array that seems to be of another kind is refused. `name` is what errors call it.
        """
        # This imports NumPy, which the commands that only name a kind start without.
        from encoderguard.fingerprint.detection.output_arrays import checked_values

        return cls(kind, checked_values(array, kind, images, name))

    @property
    def images(self) -> int:
        """The number of leading images that the outputs speak of, as queries or as results."""
        if self.kind == "rankings":
            return max(len(self.values), int(self.values.max()) + 1)
        return len(self.values)
