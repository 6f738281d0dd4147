"""The settings and results of dataset inference."""

from typing import Literal

from pydantic import Field

from encoderguard.storage.records import Frozen, optional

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


class Histogram(Frozen):
    """Two sets of scores in equal bins from `low` to `high`. The end bins take the outliers."""

    low: float
    high: float
    first: list[int]
    second: list[int]


class Outcome(Significance):
    """One ownership test."""

    effect_size: float
    """Cohen's d of members over held-out images."""
    mean_difference: float
    members: int
    held_out: int
    welch: Significance | None = None
    """For comparison with the paper, where another method decides."""
    histogram: Histogram | None = optional()
    """Of the members' scores, and the held-out images'."""


class FeatureSeparation(Frozen):
    """How well one kind of feature tells the two sets apart. An AUC of 0.5 is chance."""

    auc: float
    log10_p: float


class BlindCheck(Frozen):
    """Whether two sets can be told apart without the suspect. If so, the tests show nothing."""

    distinguishable: bool
    p: float
    log10_p: float
    features: dict[str, FeatureSeparation]


class Inference(Frozen):
    """On a split that the caller made, which nobody has verified."""

    tests: dict[str, Outcome]
    blind_check: BlindCheck | None = optional()
