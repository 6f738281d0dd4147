"""Correcting p-values, which are kept as log10 since the smallest underflow a float."""

import math


def bonferroni(log10_p: float, tries: int) -> float:
    """Bonferroni's, which holds however the tries are related."""
    return min(0.0, log10_p + math.log10(tries))
