"""What a thief can do against a defence. This file imports nothing heavy."""

from dataclasses import dataclass

from encoderguard.errors import EncoderGuardError

DEFAULT_ATTACK = "principal"


@dataclass(frozen=True)
class Tactics:
    views: int = 1
    """Of each image: the image itself, and then augmented ones."""
    repeats: int = 1
    """Of each view. Their answers are averaged."""
    jitter: int = 2
    """The most by which a repeat's pixel values differ."""
    discard_noisy: bool = False
    drop: int = 0
    whiten: bool = False
    keep: int | None = None
    """So many of the largest directions, after those that are dropped."""

    def images_within(self, budget: int) -> int:
        images = budget // (self.views * self.repeats)
        if images < 2:
            raise EncoderGuardError(
                f"Each image takes {self.views * self.repeats} queries, so --budget {budget} buys "
                "fewer than two. Raise it, or lower --views or --repeats."
            )
        return images

    def require_fitting(self, dimension: int, images: int) -> None:
        if self.drop and self.drop >= (directions := min(dimension, images * self.views - 1)):
            raise EncoderGuardError(
                f"--drop-directions {self.drop} leaves nothing of the answers' {directions}."
            )
