"""False verdicts and false tracing: suspects that owe nothing to a key, against many fresh keys.

python -m benchmarks.fingerprints.innocents TRAIN --out runs/power
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from arbitrator.fingerprint.evidence import Evidence
from arbitrator.fingerprint.readings import Readings, read
from arbitrator.fingerprint.results import Terms
from arbitrator.fingerprint.scoring import statistics_of
from benchmarks.cast import Cast, secret_of, thief_schedule
from benchmarks.fingerprints.thieves import pretrained_bundle
from encoderguard import load_images
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.signs import common_signs, slot_signs
from encoderguard.fingerprint.terms import DEFAULT_SLOTS, Allowance
from encoderguard.progress import silent
from workbench.registering import Draft

LEVELS = (0.01, 0.05)


def smallest_p(readings: dict[str, Readings], part: str, signs: Callable, count: int) -> dict:
    """For each suspect and set of signs, log10 of p, corrected for the readings alone."""
    forms = {
        (suspect, name): form
        for suspect, each in readings.items()
        for name, form in getattr(each, part).items()
    }
    logs = {key: forms[key].log10_p(t) for key, t in statistics_of(forms, signs, count).items()}
    return {
        suspect: np.min([logs[suspect, name] for name in getattr(each, part)], axis=0)
        + math.log10(len(getattr(each, part)))
        for suspect, each in readings.items()
    }


def main(
    data: str,
    out: Annotated[Path, typer.Option(help="Shares its encoders with benchmarks.power.")],
    keys: int = 10_000,
) -> None:
    images = load_images(data)
    cast, other = (Cast(images, 4000, seed, out / f"seed-{seed}") for seed in (0, 1))
    probes = cast.others(17_000).select(slice(4000))
    draft = Draft.fit(cast.victim, probes, Allowance(), 0, silent)
    sample = Sample.of(probes, cast.victim.embed(probes), draft.basis.preprocessing)
    suspects = {
        "An independent `tiny`": other.victim,
        "ImageNet ResNet-18": pretrained_bundle("resnet18", out),
    } | {
        f"A copy of {count:,} unmarked answers": cast.copy(
            f"same-{count}", partial(cast.others, count), thief_schedule(count)
        )
        for count in (1000, 8000)
    }
    readings = {
        name: read(Evidence.of(draft.basis, sample, each.embed(probes)), Terms().readings)
        for name, each in suspects.items()
    }
    fresh = [secret_of("fresh key", number).key for number in range(keys)]
    verdicts = smallest_p(readings, "common", lambda n, size: common_signs(fresh[n], size), keys)
    traced = Counter()
    with typer.progressbar(fresh, label="Tracing") as each_key:
        for key in each_key:
            found = smallest_p(readings, "slot", partial(slot_signs, key), DEFAULT_SLOTS)
            for name, logs in found.items():
                least = 10 ** logs.min() * DEFAULT_SLOTS
                traced.update((name, level) for level in LEVELS if least <= level)
    print("| Suspect | False verdicts | Keys with a slot past its threshold |")
    for name in suspects:
        false = ", ".join(str(np.sum(10 ** verdicts[name] <= level)) for level in LEVELS)
        print(f"| {name} | {false} | {', '.join(str(traced[name, level]) for level in LEVELS)} |")


if __name__ == "__main__":
    typer.run(main)
