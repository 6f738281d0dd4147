"""Count how often the fingerprint accuses innocent suspects, over many fresh keys.

A registration for each key would take days, so this calls the arbitrator's own functions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from typing_extensions import override

from encoderguard.arrays import Floats
from encoderguard.encoders.loader import load_encoder
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.detection.significance import StatisticsByReading, evaluate_statistics
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.fingerprint.signs import common_signs, slot_signs
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext, reproducible_secret
from workbench.reproduce.steps.false_accusations import LEVELS
from workbench.reproduce.steps.models import ModelStep
from workbench.reproduce.steps.purchases import SLOTS


def _smallest_p(
    suspects: Sequence[StatisticsByReading], signs: Callable[[int, int], Floats], count: int
) -> Floats:
    """Return log10 of the best reading's p for each suspect and set of signs: suspects×`count`.

    It is corrected for the number of readings, and for nothing else.
    """
    forms = {(n, name): form for n, each in enumerate(suspects) for name, form in each.items()}
    logs = {
        key: forms[key].log10_p(t) for key, t in evaluate_statistics(forms, signs, count).items()
    }
    return np.array(
        [
            np.min([logs[n, name] for name in each], axis=0) + math.log10(len(each))
            for n, each in enumerate(suspects)
        ]
    )


@dataclass(frozen=True)
class FreshKeysStep(Step):
    """Tests innocent suspects against many fresh keys, and counts the keys that accuse them.

    Its figures are named `N: verdict at LEVEL` and `N: slot at LEVEL`, for the suspect at index N.
    """

    title_format = "holding innocent encoders against {keys:,} keys"
    description_format = (
        "Rekeyed(victim={victim}, probes={probes}, suspects={suspects}, keys={keys})"
    )

    victim: ModelStep
    probes: ImageSlice
    suspects: tuple[ModelStep, ...]
    keys: int

    @override
    def run(self, context: StepContext) -> Figures:
        victim, *suspects = (
            load_encoder(each.bundle(context), device=context.device)
            for each in (self.victim, *self.suspects)
        )
        probes, seed = self.probes.load(), context.seed
        basis = FingerprintDraft.fit(victim, probes, QualityLimits(), seed, context.progress).basis
        sample = Sample.of(probes, victim.embed(probes), basis.preprocessing)
        readings = [
            take_readings(
                Evidence.of(basis, sample, each.embed(probes)), DetectionSettings().readings
            )
            for each in suspects
        ]
        keys = [reproducible_secret("fresh key", seed, number).key for number in range(self.keys)]
        common, slots = [each.common for each in readings], [each.slot for each in readings]
        best_slot = [
            _smallest_p(slots, partial(slot_signs, key), SLOTS).min(axis=1) for key in keys
        ]
        log10_p = {
            "verdict": _smallest_p(common, lambda n, size: common_signs(keys[n], size), len(keys)),
            "slot": np.transpose(best_slot) + math.log10(SLOTS),
        }
        return {
            f"{number}: {kind} at {level}": int(np.sum(row <= math.log10(level)))
            for kind, logs in log10_p.items()
            for number, row in enumerate(logs)
            for level in LEVELS
        }
