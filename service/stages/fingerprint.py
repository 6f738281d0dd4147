"""The stage that marks each answer for its account."""

import logging

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.storage.records import canonical_hash
from service.stages.stage import Batch

logger = logging.getLogger(__name__)


class FingerprintStage:
    name = "fingerprint"

    def __init__(self, mark: Mark) -> None:
        self._basis, self._marker, self._slots = mark.basis, mark.marker(), mark.slots
        self.identity = canonical_hash([mark.key, mark.strength, mark.basis.sha256])
        self.untraceable: set[int] = set()
        """The slots served so far that are beyond the registration's."""

    def __call__(self, batch: Batch) -> Floats:
        marked = np.empty(batch.embeddings.shape, np.float32)
        with np.errstate(invalid="ignore"):  # An encoder's NaN is reported with its image's number.
            features = self._basis.features(batch.clean, thumbnails(batch.pixels))
            for slot in set(batch.slots.tolist()):
                rows = batch.slots == slot
                marked[rows] = self._marker.mark(batch.embeddings[rows], features[rows], slot)
                self._notice(slot)
        return marked

    def _notice(self, slot: int) -> None:
        if slot >= self._slots and slot not in self.untraceable:
            self.untraceable.add(slot)
            logger.warning(
                f"Slot {slot} is beyond the registration's {self._slots:,}. A copy of its answers "
                "can be convicted, but not traced to it. Register again with more --slots.",
                extra={"fields": {"slot": slot}},
            )
