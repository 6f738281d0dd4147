"""What the first page of a report may say of a verdict: its headline, and how rare it is."""

import math
from dataclasses import dataclass
from typing import Self

from arbitrator.verdicts.verdict import Verdict
from encoderguard.fingerprint.detection.outcomes import TEST_NAME
from encoderguard.p_values import bonferroni

# The smallest chances that the first page states, as log10. Beyond one in a billion, a fault or
# a leaked key is far likelier than chance. Dataset inference is approximate, most of all in its
# far tail.
_SMALLEST_BY_MARK, _SMALLEST_BY_IMAGES = -9, -6


@dataclass(frozen=True)
class Summary:
    """A verdict, with the kinds of test that reached its level."""

    verdict: Verdict
    by_mark: bool
    """Whether the fingerprint test reached the level."""
    by_images: bool
    """Whether a test of dataset inference reached the level."""

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        """Find which of the verdict's tests would have decided it alone."""
        decisive = {
            name
            for name, test in verdict.deciding.items()
            if bonferroni(test.log10_p, len(verdict.deciding)) <= math.log10(verdict.level)
        }
        return cls(verdict, TEST_NAME in decisive, bool(decisive - {TEST_NAME}))

    @property
    def is_positive(self) -> bool:
        """Whether the verdict is `stolen` or `derived`."""
        return self.verdict.verdict != "inconclusive"

    @property
    def tries(self) -> int:
        """The number of tries that the arbitrator counted. The first verdicts have no count."""
        return max(1, self.verdict.counts.tries) if self.verdict.counts else 1

    @property
    def tries_could_explain_it(self) -> bool:
        """Whether a positive result misses the level once all the tries are allowed for."""
        return self.is_positive and (self.verdict.p_all_tries or 0) > self.verdict.level

    @property
    def is_estimate(self) -> bool:
        """Whether the stated chance rests on dataset inference, and so is no strict bound."""
        return min(self._stated_by_test(1), key=lambda pair: pair[0])[1] != TEST_NAME

    @property
    def log10_level(self) -> float:
        """The logarithm of the level that the verdict had to reach."""
        return math.log10(self.verdict.level)

    def log10_chance(self, tries: int = 1) -> float:
        """Return log10 of the chance to state for so many tries. It is never below the true p."""
        return min(self._stated_by_test(tries))[0]

    def _stated_by_test(self, tries: int) -> list[tuple[float, str]]:
        tests = self.verdict.deciding
        return [
            (
                max(
                    bonferroni(test.log10_p, len(tests) * tries),
                    _SMALLEST_BY_MARK if name == TEST_NAME else _SMALLEST_BY_IMAGES,
                ),
                name,
            )
            for name, test in tests.items()
        ]

    @property
    def headline(self) -> str:
        """What was observed, and in what. It draws no conclusion about anyone's conduct."""
        verdict = self.verdict
        if not verdict.tests:
            return "Inconclusive: no test could decide this claim"
        if verdict.unverified:
            tested = "an unverified file that the claimant supplied"
        elif verdict.remote:
            tested = "the answers of an online service that the claimant named"
        else:
            tested = "a model that the claimant supplied"
        if not self.is_positive:
            return f"The test of {tested} was inconclusive"
        if self.tries_could_explain_it:
            return f"The test of {tested} was positive, but so many tries could explain that"
        if self.by_mark:
            return f"The claimant's hidden mark was found in {tested}"
        return f"Signs of the claimant's training images were found in {tested}"
