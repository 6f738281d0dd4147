"""The thief's options against a defence. This file imports nothing heavy."""

from dataclasses import dataclass

from encoderguard.errors import EncoderGuardError

DEFAULT_ATTACK = "principal"


@dataclass(frozen=True)
class Tactics:
    """What a thief does against a defence, whichever attack it uses. The defaults do nothing."""

    views: int = 1
    """The number of views to send of each image: the image itself, and then crops of it."""
    repeats: int = 1
    """The number of times to send each view. The answers to its repeats are averaged."""
    jitter: int = 2
    """The most by which a repeat changes a pixel value, on the scale from 0 to 255."""
    discard_noisy: bool = False
    """Whether to leave out answers that are unlike the first ones."""
    drop: int = 0
    """The number of the answers' largest principal directions to remove."""
    whiten: bool = False
    """Whether to whiten the answers, after any directions are removed."""
    keep: int | None = None
    """The number of principal directions to keep after the dropped ones, or None for all."""

    def images_within(self, budget: int) -> int:
        """Return how many images `budget` queries pay for, and refuse fewer than two."""
        images = budget // (self.views * self.repeats)
        if images < 2:
            raise EncoderGuardError(
                f"Each image takes {self.views * self.repeats} queries, so --budget {budget} buys "
                "fewer than two images. Raise it, or lower --views or --repeats."
            )
        return images

    def require_directions_left(self, dimension: int | None, images: int) -> None:
        """Refuse a `drop` that would remove every direction from the answers to `images` images.

        `dimension` is None if the answers' length is not yet known.
        """
        directions = images * self.views - 1
        directions = min(dimension or directions, directions)
        if self.drop and self.drop >= directions:
            raise EncoderGuardError(
                f"--drop-directions {self.drop} leaves nothing of the answers, which vary in at "
                f"most {directions} directions. Lower it."
            )
