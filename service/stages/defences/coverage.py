"""Bucks for Buckets: an account that ranges widely gets noise, or its owner a warning."""

import logging
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.errors import EncoderGuardError, require_same
from service.monitoring.metrics import Metrics
from service.stages.defences.context import DefenceContext, identity_of
from service.stages.defences.keyed_noise import keyed_noise
from service.stages.stage import Batch

logger = logging.getLogger(__name__)

_FAINTEST = 1e-8  # Of the noise at the spared share. Less is lost in rounding.


class CoverageWarning:
    name = "coverage-warning"

    def __init__(self, value: str, context: DefenceContext) -> None:
        if not value:
            raise EncoderGuardError(
                f"The defence {self.name}:FILE takes the file that `encoderguard coverage` writes."
            )
        self.grid = grid = CoverageGrid.read(Path(value).expanduser())
        advice = "Run `coverage` for this one."
        require_same(value, "encoder", grid.encoder_identity, context.encoder_identity, advice)
        self.identity = ""
        self._coverage: dict[int, float] = {}
        """By slot, for the accounts that this replica has served and that are not exempt."""
        self._ledger = context.ledger
        # The buckets alone name the counts, so they outlast a change from warning to noise.
        self._name = identity_of(grid.model_dump(mode="json", include={"mean", "centres"}))[:16]

    def __call__(self, batch: Batch) -> Floats:
        self._cover(batch)
        return batch.embeddings

    def show_in(self, metrics: Metrics) -> None:
        def shares() -> list[float]:
            return list(self._coverage.values())

        metrics.watch(
            "highest_coverage",
            "The largest share of buckets that an account has filled.",
            lambda: max(shares(), default=0),
        )
        metrics.watch(
            "broad_accounts",
            "Accounts that have filled more buckets than a narrow customer does.",
            lambda: sum(share > self.grid.spared for share in shares()),
        )

    def _cover(self, batch: Batch) -> dict[int, float]:
        with np.errstate(invalid="ignore"):
            buckets, size = self.grid.buckets(batch.clean), len(self.grid.centres)
        shares = {}
        for slot in set(batch.slots.tolist()):
            rows = batch.slots == slot
            shares[slot] = self._ledger.cover(slot, self._name, size, buckets[rows].tolist()) / size
            if batch.exempt is not None and batch.exempt[rows].any():
                self._coverage.pop(slot, None)
            else:
                self._notice(slot, shares[slot])
        return shares

    def _notice(self, slot: int, share: float) -> None:
        if self._coverage.get(slot, 0) <= self.grid.spared < share:
            logger.warning(
                f"Slot {slot} has filled {share:.0%} of the buckets, and a narrow customer stays "
                f"within {self.grid.spared:.0%}. It is a thief, or has a broad task.",
                extra={"fields": {"slot": slot, "coverage": share}},
            )
        self._coverage[slot] = share


class Coverage(CoverageWarning):
    name = "coverage"

    def __init__(self, value: str, context: DefenceContext) -> None:
        super().__init__(value, context)
        self._secret = context.secret()
        self.identity = identity_of(self.name, self.grid.model_dump(mode="json"), self._secret)

    def __call__(self, batch: Batch) -> Floats:
        coverage = self._cover(batch)
        shares = [coverage[slot] for slot in batch.slots.tolist()]
        sigmas = np.array([self.grid.sigma(share) for share in shares], np.float32)[:, None]
        if sigmas.max() < _FAINTEST * self.grid.spared_noise:
            return batch.embeddings
        # With the share, or two answers at two coverages would give the noise away.
        names = map("{}:{}:{}".format, batch.slots, batch.hashes, shares)
        noise = keyed_noise(self._secret, names, batch.embeddings.shape[1])
        noisy: Floats = batch.embeddings + sigmas * noise
        return noisy
