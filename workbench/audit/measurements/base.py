"""What the measurements of an encoder and of a classifier share."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attacker_client.adaptive.tactics import DEFAULT_ATTACK
from attacker_client.steal import Theft, TheftSettings, steal
from encoderguard.arrays import Floats
from encoderguard.defences.utility import EmbeddingTransform, strongest_allowed
from encoderguard.encoders.encoder import Encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.run_options import RunOptions
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule
from service.stages.defences.catalogue import build_defences
from service.stages.stage import Batch
from workbench.audit.inputs import AuditInputs
from workbench.audit.local_service import OpenAccount, scratch_context
from workbench.audit.plan import Thief
from workbench.audit.records import Setting

MAX_TEST_IMAGES = 10_000


@dataclass(frozen=True)
class Measurements:
    """The thefts of one seed, and the search for the strength of a baseline defence."""

    inputs: AuditInputs
    encoder: Encoder
    """The encoder that answers the queries, which is usually the one with the cache."""
    seed: int

    @cached_property
    def _shuffled_queries(self) -> ImageSet:
        random = np.random.default_rng(derive_seed(self.seed, "queries"))
        return self.inputs.queries.select(random.permutation(len(self.inputs.queries)))

    def schedule(self, budget: int, attack: str = DEFAULT_ATTACK) -> Schedule:
        """Return the schedule that `steal` would train on, with its epochs scaled by the effort."""
        plan = self.inputs.plan
        full = TheftSettings(budget, attack, plan.architecture).schedule(budget)
        return replace(full, epochs=max(1, round(full.epochs * plan.copying_effort)))

    @contextmanager
    def _steal(self, open_account: OpenAccount, thief: Thief, budget: int) -> Iterator[Theft]:
        """Steal a copy through the service. The copy's folder is deleted when the context ends."""
        max_dropped = min(self.encoder.spec.dimension, budget) // 4
        share = math.ceil(budget / thief.accounts)
        accounts = [open_account(share) for _ in range(thief.accounts)]
        settings = TheftSettings(
            budget,
            thief.attack,
            self.inputs.plan.architecture,
            tactics=replace(thief.tactics, drop=min(thief.tactics.drop, max_dropped)),
            epochs=self.schedule(budget, thief.attack).epochs,
        )
        run = RunOptions(self.seed, str(self.encoder.device), progress=self.inputs.progress)
        with tempfile.TemporaryDirectory(prefix="encoderguard-audit-") as folder:
            yield steal(accounts, self._shuffled_queries, Path(folder) / "copy", settings, run)

    def _fit_baseline(
        self, name: str, values: Iterable[float], allows: Callable[[EmbeddingTransform], bool]
    ) -> Setting:
        """Return the defence `name` at the strongest value that `allows` accepts.

        The values run from weak to strong. If none is accepted, the weakest is taken.
        """
        candidates = [f"{name}:{value}" for value in values]
        with scratch_context(self.encoder, self.seed) as context:

            def is_allowed(candidate: str) -> bool:
                (stage,) = build_defences([candidate], context)

                def change(rows: Floats) -> Floats:
                    # Noise needs only that the images differ, so each is its row's number.
                    images = np.arange(len(rows), dtype="<u4").view(np.uint8).reshape(-1, 1, 1, 4)
                    return stage(Batch(rows, images, np.zeros(len(rows), int)))

                return allows(change)

            strongest = strongest_allowed(candidates, is_allowed, self.inputs.progress)
        return Setting(defences=(strongest or candidates[0],))
