"""The coverage defences, after Bucks for Buckets (Dubiński et al., 2023).

A grid divides the embedding space into buckets. An account's coverage is the share of them that
its queries have filled. High coverage brings the owner a warning, or the account noise as well.
"""

import logging
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.errors import EncoderGuardError
from service.monitoring.metrics import Metrics
from service.stages.defences.context import DefenceContext, hash_identity
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch

logger = logging.getLogger(__name__)

# Noise below this share of the grid's `spared_noise` is skipped, since rounding would lose it.
_MIN_NOISE_SHARE = 1e-8


class CoverageWarning:
    """`coverage-warning:FILE` counts each account's coverage, and warns when it grows broad."""

    name = "coverage-warning"

    def __init__(self, value: str, context: DefenceContext) -> None:
        if not value:
            raise EncoderGuardError(
                f"The defence {self.name}:FILE takes the file that `encoderguard coverage` writes."
            )
        self.grid = grid = CoverageGrid.read(Path(value).expanduser())
        context.require_made_for(value, grid.encoder_identity, len(grid.mean), "coverage")
        self.identity = ""  # A warning changes no answer, and so leaves the revision alone.
        self._coverage: dict[int, float] = {}
        """The coverage, by slot, of each account that this replica has served, unless exempt."""
        self._ledger = context.ledger
        # The id depends on the buckets alone, so the counts outlast a change from warning to noise.
        buckets = grid.model_dump(mode="json", include={"mean", "centres"})
        self._grid_id = hash_identity(buckets)[:16]

    def __call__(self, batch: Batch) -> Floats:
        """Count the batch's buckets, and return its embeddings unchanged."""
        self._update_coverage(batch)
        return batch.embeddings

    def add_gauges(self, metrics: Metrics) -> None:
        """Add the gauges of the highest coverage, and of the number of broad accounts."""

        def shares() -> list[float]:
            return list(self._coverage.values())  # A copy, since other threads change it.

        metrics.add_gauge(
            "highest_coverage",
            "The largest share of buckets that an account has filled.",
            lambda: max(shares(), default=0),
        )
        metrics.add_gauge(
            "broad_accounts",
            "Accounts that have filled more buckets than a narrow customer does.",
            lambda: sum(share > self.grid.spared for share in shares()),
        )

    def _update_coverage(self, batch: Batch) -> dict[int, float]:
        """Record the batch's buckets in the ledger, and return its accounts' coverage by slot."""
        with np.errstate(invalid="ignore"):
            buckets, size = self.grid.buckets(batch.clean), len(self.grid.centres)
        shares = {}
        for slot in set(batch.slots.tolist()):
            rows = batch.slots == slot
            filled = self._ledger.fill_buckets(slot, self._grid_id, size, buckets[rows].tolist())
            shares[slot] = filled / size
            if batch.exempt is not None and batch.exempt[rows].any():
                self._coverage.pop(slot, None)
            else:
                self._warn_if_newly_broad(slot, shares[slot])
        return shares

    def _warn_if_newly_broad(self, slot: int, share: float) -> None:
        """Remember an account's coverage, and warn if it has just passed a narrow customer's."""
        if self._coverage.get(slot, 0) <= self.grid.spared < share:
            logger.warning(
                f"Slot {slot} has filled {share:.0%} of the buckets, and a narrow customer stays "
                f"within {self.grid.spared:.0%}. It is a thief, or has a broad task.",
                extra={"fields": {"slot": slot, "coverage": share}},
            )
        self._coverage[slot] = share


class Coverage(CoverageWarning):
    """`coverage:FILE` warns as `coverage-warning` does, and adds noise that grows with coverage."""

    name = "coverage"

    def __init__(self, value: str, context: DefenceContext) -> None:
        super().__init__(value, context)
        self._secret = context.secret()
        self.identity = hash_identity(self.name, self.grid.model_dump(mode="json"), self._secret)

    def __call__(self, batch: Batch) -> Floats:
        """Count the batch's buckets, and return its embeddings with each account's noise, N×d."""
        coverage = self._update_coverage(batch)
        shares = [coverage[slot] for slot in batch.slots.tolist()]
        sigmas = np.array([self.grid.sigma(share) for share in shares], np.float32)[:, None]
        if sigmas.max() < _MIN_NOISE_SHARE * self.grid.spared_noise:
            return batch.embeddings
        # The coverage is in the key, or two answers at two coverages would give the noise away.
        row_keys = map("{}:{}:{}".format, batch.slots, batch.hashes, shares)
        noise = keyed_noise(self._secret, row_keys, batch.embeddings.shape[1])
        noisy: Floats = batch.embeddings + sigmas * noise
        return noisy
