"""The settings and results of dataset inference."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field

from encoderguard.storage.records import Frozen, optional_field

MAX_VIEWS = 64
MAX_REFERENCES = 8
MAX_REFERENCE_EPOCHS = 200

COMBINED, CALIBRATED_DENSITY = "combined", "density-calibrated"
_REPLACED_BY_COMBINED = ("density", "consistency", CALIBRATED_DENSITY)


def deciding_tests(names: Collection[str]) -> list[str]:
    """Return those of a claim's tests that decide its verdict, and share its level.

    Where the combined test is run, it alone speaks for dataset inference.
    """
    return [name for name in names if COMBINED not in names or name not in _REPLACED_BY_COMBINED]


class InferenceSettings(Frozen):
    """The settings of dataset inference, which are fixed before the split is drawn."""

    views: int = Field(default=16, ge=2, le=MAX_VIEWS)
    """How many augmented views of each image an encoder is shown."""
    references: int = Field(default=2, ge=0, le=MAX_REFERENCES)
    """How many small encoders are trained on the whole pool. An untrained one always joins them."""
    reference_epochs: int = Field(default=30, ge=1, le=MAX_REFERENCE_EPOCHS)


class Significance(Frozen):
    """The result of a test, whose p is small where members score higher.

    The p of `density-calibrated` is two-sided, and so is also small where they score lower.

    `p` may underflow to 0, and `log10_p` cannot.
    """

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


class InferenceOutcome(Significance):
    """The result of one test of dataset inference."""

    effect_size: float
    """Cohen's d of the members' scores over the held-out images' scores."""
    mean_difference: float
    members: int
    """How many members were tested."""
    held_out: int
    """How many held-out images were tested."""
    welch: Significance | None = None
    """Welch's test, for comparison with Dziedzic et al. (2022), if another method decides."""
    histogram: Histogram | None = optional_field()
    """The members' scores as `first`, and the held-out images' scores as `second`."""

    @property
    def welchs_test(self) -> Significance | None:
        """Welch's test, whether or not it decides. The combined test has none."""
        return self if self.method == "welch" else self.welch


class FeatureSeparation(Frozen):
    """How well one kind of feature tells members from held-out images. An AUC of 0.5 is chance."""

    auc: float
    log10_p: float


class BlindCheck(Frozen):
    """Whether members and held-out images can be told apart without the suspect.

    If they can, the tests of dataset inference show nothing.
    """

    distinguishable: bool
    p: float
    log10_p: float
    features: dict[str, FeatureSeparation]


class Inference(Frozen):
    """The results of dataset inference on a split that the caller made, and nobody has verified."""

    tests: dict[str, InferenceOutcome]
    blind_check: BlindCheck | None = optional_field()
