"""From a defence as `audit` takes it to one as `serve` does, fitted where it has no value."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.defences.coverage.calibration import calibrate
from encoderguard.defences.emma.adapter import ADAPTER_FILE, Adapter
from encoderguard.defences.emma.adapter_search import find_adapter
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.defences.utility import Change, CustomerTask, strongest_allowed
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from service.stages.defences.catalogue import (
    DEFENCES,
    FOR_PROBABILITIES,
    build_defences,
    require_one_coverage,
)
from service.stages.stage import Batch
from workbench.audit.local_service import scratch_context
from workbench.audit.plan import Plan, parts_of
from workbench.audit.records import Setting

ADAPTERS: dict[str, dict[str, bool]] = {
    "emma": {},
    "emma-no-offset": {"offset": False},
    "emma-neighbours": {"neighbours": True},
    "emma-adaptive": {"neighbours": True, "adaptive": True},
}


def _shares(embeddings: Floats) -> list[float]:
    return [float(f"{share:.2g}") for share in np.geomspace(0.01, 3, 63)]


def _decimals(embeddings: Floats) -> list[int]:
    coarsest = int(np.clip(-math.ceil(math.log10(np.abs(embeddings).max())) + 1, -6, 5))
    return list(range(coarsest + 4, coarsest - 1, -1))


def _counts(embeddings: Floats) -> list[int]:
    return sorted({round(k) for k in np.geomspace(1, embeddings.shape[1], 31)}, reverse=True)


_LADDERS: dict[str, Callable[[Floats], list[float] | list[int]]] = {
    "noise": _shares,
    "round": _decimals,
    "top-k": _counts,
}


def check(defence: str, encoder: Encoder) -> dict[str, str]:
    """Refuse what `serve` would. Returns a hash of each part that has a value, with its files."""
    hashes, parts = {}, parts_of(defence)
    require_one_coverage(parts)
    for place, part in enumerate(parts):
        name, _, value = part.partition(":")
        if place and name in ADAPTERS:
            raise EncoderGuardError(f"In {defence}, the adapter must come first, and only once.")
        if name in FOR_PROBABILITIES:
            raise EncoderGuardError(f"{name} defends a classifier, and this is not one.")
        if name == "emma" and value:
            (adapter := Adapter.load(Path(value))).require_made_for(encoder.identity)
            hashes[part] = adapter.identity
        elif not value and name not in (*ADAPTERS, *DEFENCES):
            names = ", ".join([*ADAPTERS, *DEFENCES])
            raise EncoderGuardError(f"Unknown defence {part!r}. Use {names}, or MODULE:OBJECT.")
        elif value:
            with scratch_context(encoder, 0) as context:
                (stage,) = build_defences([part], context)
            hashes[part] = stage.identity
    return hashes


@dataclass(frozen=True)
class Fitter:
    encoder: Encoder
    owned: Callable[[], OwnerSample]
    plan: Plan
    seed: int
    progress: Progress

    def fit(self, part: str, path: Path) -> Setting:
        """One part of a stack, as if it were alone. Whatever it must store goes to `path`."""
        name, _, value = part.partition(":")
        if value:
            return Setting(emma=value) if name == "emma" else Setting(defences=(part,))
        if name in ADAPTERS:
            aim = AdapterSettings(max_drop=self.plan.max_drop, **ADAPTERS[name])
            found = find_adapter(
                self.owned(), aim, self.plan.effort, self.seed, self.encoder.device, self.progress
            )
            found.adapter.write(path / ADAPTER_FILE, mode=0o600)
            return Setting(emma=str(path))
        if name in _LADDERS:
            return Setting(defences=(self._strongest(name),))
        path = path.with_suffix(".json")
        calibrate(self.owned(), self.plan.budgets[-1], self.seed).grid.write(path, mode=0o600)
        return Setting(defences=(f"{name}:{path}",))

    def _strongest(self, name: str) -> str:
        owned = self.owned()
        middle = len(owned) // 2
        task = CustomerTask.of(owned.embeddings, owned.classes, slice(middle), slice(middle, None))
        ladder = [f"{name}:{value}" for value in _LADDERS[name](owned.embeddings)]
        allows = partial(task.allows, max_drop=self.plan.max_drop, neighbours=False, margin=0)
        return strongest_of(ladder, allows, self.encoder, self.seed, self.progress)


def strongest_of(
    ladder: list[str],
    allows: Callable[[Change], bool],
    encoder: Encoder,
    seed: int,
    progress: Progress,
) -> str:
    """Of defences as `serve` takes them, from weak to strong. If none is allowed, the weakest."""
    with scratch_context(encoder, seed) as context:

        def is_allowed(text: str) -> bool:
            (stage,) = build_defences([text], context)

            def change(rows: Floats) -> Floats:
                # Noise asks only that the images differ.
                numbers = np.arange(len(rows), dtype="<u4").view(np.uint8).reshape(-1, 1, 1, 4)
                return stage(Batch(rows, numbers, np.zeros(len(rows), int)))

            return allows(change)

        return strongest_allowed(ladder, is_allowed, progress) or ladder[0]
