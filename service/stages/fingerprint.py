"""The stage that marks each answer for its account."""

import logging

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import thumbnails
from encoderguard.storage.records import canonical_hash
from service.monitoring.metrics import Metrics
from service.stages.stage import Batch

logger = logging.getLogger(__name__)


class FingerprintStage:
    """Adds to each embedding the mark of its account's slot."""

    name = "fingerprint"

    def __init__(self, mark: Mark) -> None:
        self._basis, self._marker, self._slots = mark.basis, mark.marker(), mark.slots
        self.identity = canonical_hash([mark.key, mark.strength, mark.basis.sha256])
        self._untraceable_slots: set[int] = set()

    def __call__(self, batch: Batch) -> Floats:
        """Return the marked embeddings, N×d."""
        marked = np.empty(batch.embeddings.shape, np.float32)
        with np.errstate(invalid="ignore"):  # An encoder's NaN is reported with its image's number.
            small_images = thumbnails(batch.pixels) if self._basis.needs_images else None
            features = self._basis.features(batch.clean, small_images)
            for own_slot in set(batch.slots.tolist()):
                rows, slot = batch.slots == own_slot, self._slot_to_mark_with(own_slot, batch)
                marked[rows] = self._marker.mark(batch.embeddings[rows], features[rows], slot)
        return marked

    def add_gauges(self, metrics: Metrics) -> None:
        """Add the gauge of how many accounts were served whose copies could not be traced."""
        metrics.add_gauge(
            "untraceable_accounts",
            "Accounts served whose slots are beyond the registration's.",
            lambda: len(self._untraceable_slots),
        )

    def _slot_to_mark_with(self, own_slot: int, batch: Batch) -> int:
        """Return an account's slot among the registration's, or else its own, with one warning."""
        if own_slot < self._slots:
            return own_slot
        if (other_slot := batch.accounts[own_slot].slot_below(self._slots)) is not None:
            return other_slot
        self._warn_once_of_untraceable(own_slot)
        return own_slot

    def _warn_once_of_untraceable(self, slot: int) -> None:
        if slot not in self._untraceable_slots:
            self._untraceable_slots.add(slot)
            logger.warning(
                f"Slot {slot} is beyond the registration's {self._slots:,}, which are all taken. "
                "A copy of its answers can be convicted, but not traced to it. "
                "Register again with more --slots.",
                extra={"fields": {"slot": slot}},
            )
