"""The stage that applies an EMMA adapter."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from service.stages.stage import Batch


class AdapterStage:
    name = "adapter"

    def __init__(self, adapter: Adapter, *, is_marked_next: bool) -> None:
        self.identity = adapter.identity
        # A mark is sized for the clean embedding, so both must be scaled to length one together.
        self._apply = adapter.shifted if is_marked_next else adapter.apply

    def __call__(self, batch: Batch) -> Floats:
        with np.errstate(invalid="ignore"):  # An encoder's NaN is reported with its image's number.
            return self._apply(batch.embeddings)
