"""One seed's thieves: their images, their effort, and a theft through the market."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from attacker_client.adaptive.tactics import DEFAULT_ATTACK
from attacker_client.attacks.catalogue import find_attack
from attacker_client.steal import Theft, schedule_for, steal
from encoderguard.api.embeddings_client import EmbeddingsClient
from encoderguard.encoders.encoder import Encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule
from workbench.audit.plan import Plan, Thief


@dataclass(frozen=True)
class Thieves:
    images: ImageSet
    plan: Plan
    seed: int
    progress: Progress

    @cached_property
    def queries(self) -> ImageSet:
        order = np.random.default_rng(derive_seed(self.seed, "queries"))
        return self.images.select(order.permutation(len(self.images)))

    def schedule(self, budget: int, attack: str = DEFAULT_ATTACK) -> Schedule:
        is_data_free = find_attack(attack).inventor is not None
        full = schedule_for(budget, self.plan.architecture, is_data_free=is_data_free)
        return replace(full, epochs=max(1, round(full.epochs * self.plan.copying_effort)))

    @contextmanager
    def stealing(
        self,
        open_account: Callable[[int], EmbeddingsClient],
        victim: Encoder,
        thief: Thief,
        budget: int,
    ) -> Iterator[Theft]:
        """The copy lasts as long as the context."""
        droppable = min(victim.spec.dimension, budget) // 4
        share = math.ceil(budget / thief.accounts)
        first, *others = (open_account(share) for _ in range(thief.accounts))
        with tempfile.TemporaryDirectory(prefix="encoderguard-audit-") as folder:
            yield steal(
                first,
                self.queries,
                Path(folder) / "copy",
                budget=budget,
                attack=thief.attack,
                architecture=self.plan.architecture,
                input_size=None,
                schedule=self.schedule(budget, thief.attack),
                seed=self.seed,
                device=str(victim.device),
                force=False,
                progress=self.progress,
                tactics=replace(thief.tactics, drop=min(thief.tactics.drop, droppable)),
                other_accounts=others,
            )
