"""Correcting p-values, which are kept as log10 since the smallest underflow a float."""

import math


def bonferroni(log10_p: float, tries: int) -> float:
    """Return log10 of p times `tries`, at most 0. The correction holds for dependent tries too."""
    return min(0.0, log10_p + math.log10(tries))
