"""The stage that applies an EMMA adapter."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from service.stages.stage import Batch


class AdapterStage:
    """Passes embeddings through an EMMA adapter.

    `is_marked_next` says whether the fingerprint's stage follows this one.
    """

    name = "adapter"

    def __init__(self, adapter: Adapter, *, is_marked_next: bool) -> None:
        self.identity = adapter.identity
        # A mark is sized for the clean embedding, so any scaling to length one waits until the
        # mark has been added.
        self._apply = adapter.apply_unnormalised if is_marked_next else adapter.apply

    def __call__(self, batch: Batch) -> Floats:
        """Return the adapted embeddings, N×d."""
        with np.errstate(invalid="ignore"):  # An encoder's NaN is reported with its image's number.
            return self._apply(batch.embeddings)
