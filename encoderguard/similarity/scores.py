"""The results of a comparison."""

from encoderguard.storage.records import Frozen


class Similarity(Frozen):
    """A score that does not apply is None, and `notes` says why."""

    images: int
    cosine: float | None = None
    cosine_score: float | None = None
    """The absolute value of `cosine`: the paper's C."""
    l2_score: float | None = None
    l1: float | None = None
    l2: float | None = None
    linf: float | None = None
    mutual_information: float | None = None
    mutual_information_score: float | None = None
    cka: float
    procrustes: float
    notes: tuple[str, ...] = ()
