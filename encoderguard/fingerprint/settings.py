"""What an owner chooses for a fingerprint, and what it then costs customers."""

from typing import Annotated

from pydantic import Field

from encoderguard.storage.records import Frozen, optional_field

MAX_SLOTS = 100_000
DEFAULT_SLOTS = MAX_SLOTS
MAX_PROBES = 4_000  # The time that their mutual information takes is quadratic in their number.
NEIGHBOURS = 10
"""The number of an image's nearest neighbours on which recall is measured."""
COLLECTION_SIZE = 5_000
"""The number of images among which an image's `NEIGHBOURS` nearest are sought, for recall."""

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""A secret key of 32 bytes, in hexadecimal."""


class QualityLimits(Frozen):
    """How close marked answers must stay to clean ones. These limits set a mark's strength."""

    cosine: float = Field(default=0.995, gt=0, lt=1)
    """The lowest mean cosine between a marked answer and the clean one."""
    recall: float = Field(default=0.9, ge=0, lt=1)
    """The lowest share of an image's 10 nearest neighbours, among 5,000, that must be kept.

    If there are texts, the same share of each text's 10 nearest images must be kept.
    """


class MarkCost(Frozen):
    """What a mark costs customers, as measured on the owner's images."""

    cosine: float
    """The mean cosine between a marked answer and the clean one."""
    recall: float
    """The mean share of an image's 10 nearest neighbours that marking keeps."""
    images: int
    """The number of images on which the cost was measured."""
    text_recall: float | None = optional_field()
    """The mean share of a text's 10 nearest images that marking keeps, if there are texts."""
    texts: int | None = optional_field()
    """The number of texts on which `text_recall` was measured."""
    clean_probe: float | None = optional_field()
    """A linear probe's accuracy on clean answers, in percent, if the images have labels."""
    marked_probe: float | None = optional_field()
    """A linear probe's accuracy on marked answers, in percent, if the images have labels."""
