"""The settings and results of dataset inference."""

from typing import Literal

from pydantic import Field

from encoderguard.records import Frozen

MAX_VIEWS = 64
MAX_REFERENCES = 8
MAX_REFERENCE_EPOCHS = 200


class Settings(Frozen):
    """Fixed before the split is drawn."""

    views: int = Field(default=16, ge=2, le=MAX_VIEWS)
    references: int = Field(default=2, ge=0, le=MAX_REFERENCES)
    """How many small encoders are trained on the whole pool. An untrained one always joins them."""
    reference_epochs: int = Field(default=30, ge=1, le=MAX_REFERENCE_EPOCHS)


class Significance(Frozen):
    """One-sided: small where members score higher. `p` may underflow to 0, and its log cannot."""

    method: Literal["welch", "normal_scores"]
    statistic: float
    p: float
    log10_p: float


class Outcome(Significance):
    """One ownership test."""

    effect_size: float
    """Cohen's d of members over held-out images."""
    mean_difference: float
    members: int
    held_out: int
    welch: Significance | None = None
    """For comparison with the paper, where another method decides."""


class Inference(Frozen):
    tests: dict[str, Outcome]
