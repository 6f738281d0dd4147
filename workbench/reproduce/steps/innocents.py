"""How often the fingerprint accuses suspects that owe nothing to a key, over fresh keys.

A registration for each key would take days, so this calls the arbitrator's own functions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.encoders.loader import load_encoder
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.key_tests import StatisticsByReading, statistics_of
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, QualityLimits
from encoderguard.fingerprint.signs import common_signs, slot_signs
from encoderguard.progress import silent
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab, secret_of
from workbench.reproduce.step import Figures, Step
from workbench.reproduce.steps.encoders import Made
from workbench.reproduce.steps.false_accusations import LEVELS


def _smallest_p(
    suspects: Sequence[StatisticsByReading], signs: Callable[[int, int], Floats], count: int
) -> Floats:
    """For each suspect and set of signs, log10 of p, corrected for the readings alone."""
    forms = {(n, name): form for n, each in enumerate(suspects) for name, form in each.items()}
    logs = {key: forms[key].log10_p(t) for key, t in statistics_of(forms, signs, count).items()}
    return np.array(
        [
            np.min([logs[n, name] for name in each], axis=0) + math.log10(len(each))
            for n, each in enumerate(suspects)
        ]
    )


@dataclass(frozen=True)
class Rekeyed(Step):
    """A figure is `N: verdict at LEVEL` or `N: slot at LEVEL`, for the Nth suspect."""

    victim: Made
    probes: Images
    suspects: tuple[Made, ...]
    keys: int

    @property
    def title(self) -> str:
        return f"holding innocent encoders against {self.keys:,} keys"

    def run(self, lab: Lab, folder: Path) -> Figures:
        victim, *suspects = (
            load_encoder(each.bundle(lab), device=lab.device)
            for each in (self.victim, *self.suspects)
        )
        probes = self.probes.load()
        basis = FingerprintDraft.fit(victim, probes, QualityLimits(), lab.seed, silent).basis
        sample = Sample.of(probes, victim.embed(probes), basis.preprocessing)
        readings = [
            take_readings(
                Evidence.of(basis, sample, each.embed(probes)), DetectionSettings().readings
            )
            for each in suspects
        ]
        keys = [secret_of("fresh key", lab.seed, number).key for number in range(self.keys)]
        common, slots = [each.common for each in readings], [each.slot for each in readings]
        least = [_smallest_p(slots, partial(slot_signs, key), DEFAULT_SLOTS).min(1) for key in keys]
        found = {
            "verdict": _smallest_p(common, lambda n, size: common_signs(keys[n], size), len(keys)),
            "slot": np.transpose(least) + math.log10(DEFAULT_SLOTS),
        }
        return {
            f"{number}: {kind} at {level}": int(np.sum(row <= math.log10(level)))
            for kind, logs in found.items()
            for number, row in enumerate(logs)
            for level in LEVELS
        }
