"""Estimating what a mark can prove, from its strength and the number of its probes.

The evidence in a rival's product grows about as the number of probes times the square of the mark's
relative strength, which is here called the signal. The thresholds on it come from
`benchmarks/weak_marks.py`, whose figures are in docs/fingerprints.md.
"""

import math
from typing import Literal, NamedTuple, Self

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.storage.records import Frozen

ENOUGH_IMAGES = 1_000
"""With so many images and the default limits, every copy that was measured was traced."""

Prospect = Literal["likely", "uncertain", "unlikely"]


class _Need(NamedTuple):
    """The fewest probes and the least signal that a prospect takes."""

    probes: int
    signal: float


# Each pair is what makes a finding likely, and what makes it uncertain.
_SEARCH = _Need(125, 0.02), _Need(0, 0.0005)
_COPY = _Need(500, 2.5), _Need(100, 0.25)
_ACCOUNT_OF_COPY = _Need(500, 5), _Need(200, 0.5)
_MEASURED_SEARCHES, _MEASURED_LEVEL, _READINGS = 300, 0.01, 6


def relative_strength(strength: float, embeddings: Floats) -> float:
    """Return a mark's strength as a share of the spread of N×d clean embeddings."""
    return strength / math.sqrt(np.var(embeddings, axis=0, dtype=float).sum())


class Outlook(Frozen):
    """The prospects of finding a mark in the products of rivals who do not work to remove it."""

    images: int
    """The number of probes, or of the images that the mark was fitted on if those are fewer."""
    relative_strength: float
    resold_vectors: Prospect
    """Of finding it, and the account, in answers that are passed on unchanged."""
    resold_search: Prospect
    """Of finding it in the results of a search that runs on bought answers."""
    trained_copy: Prospect
    """Of finding it in a model that was trained on thousands of answers."""
    account_of_copy: Prospect
    """Of tracing such a model to the account that bought the answers."""
    images_needed: int | None
    """How many images to register with, or None if it is not images that the mark lacks."""

    @classmethod
    def of(cls, strength: float, probes: int, level: float) -> Self:
        """Estimate the prospects of a mark of this relative `strength`, at a verdict's level."""
        # A lower level takes more evidence, in proportion to the logarithm of the p that it needs.
        strictness = max(1, math.log(level / _READINGS) / math.log(_MEASURED_LEVEL / _READINGS))

        def prospect(images: int, likely: _Need, uncertain: _Need) -> Prospect:
            signal = images * strength**2 / strictness
            if images >= likely.probes and signal >= likely.signal:
                return "likely"
            is_possible = images >= uncertain.probes and signal >= uncertain.signal
            return "uncertain" if is_possible else "unlikely"

        account_of_copy = prospect(probes, *_ACCOUNT_OF_COPY)
        lacks_images = account_of_copy != "likely" and probes < ENOUGH_IMAGES
        return cls(
            images=probes,
            relative_strength=strength,
            # Unchanged answers show a mark of any strength, since nothing else differs in them.
            resold_vectors="likely" if min(probes, 500) / 2 > -math.log10(level) else "uncertain",
            resold_search=prospect(min(probes, _MEASURED_SEARCHES), *_SEARCH),
            trained_copy=prospect(probes, *_COPY),
            account_of_copy=account_of_copy,
            images_needed=ENOUGH_IMAGES if lacks_images else None,
        )
