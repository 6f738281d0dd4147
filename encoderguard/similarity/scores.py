"""The record that holds the scores of a comparison."""

from encoderguard.storage.records import Frozen


class Similarity(Frozen):
    """How alike two encoders are. A score that does not apply is None, and `notes` says why.

    Cosines and distances are means over the images, after each embedding is centred and scaled to
    length one. They apply only where the two encoders have the same dimension.
    """

    images: int
    """The number of images that were compared."""
    cosine: float | None = None
    cosine_score: float | None = None
    """The absolute value of `cosine`, which is the C of Dziedzic et al. (2022)."""
    l2_score: float | None = None
    """One minus `l2`."""
    l1: float | None = None
    l2: float | None = None
    """Half of the Euclidean distance, so that it is from 0 to 1."""
    linf: float | None = None
    mutual_information: float | None = None
    """The estimated mutual information, in nats."""
    mutual_information_score: float | None = None
    """The mutual information, scaled from 0 for an unrelated encoder to 1 for the same one."""
    cka: float
    """The linear centred kernel alignment, from 0 to 1."""
    procrustes: float
    """The cosine between the two centred matrices under the best rotation, from 0 to 1."""
    notes: tuple[str, ...] = ()
