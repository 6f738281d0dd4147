"""What marking costs the service: the same model and photos, with a registration and without."""

import argparse
import base64
import json
import os
import secrets
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks import servers
from benchmarks.photos import race
from encoderguard import Encoder, ImageSet, load_encoder, load_images
from encoderguard.fingerprint.marking import Mark
from encoderguard.fingerprint.terms import DEFAULT_SLOTS, Allowance
from encoderguard.progress import silent
from service.fingerprinting import Fingerprinting
from service.stages import Batch
from workbench.registering import Draft

MODEL = "hf:timm/resnet18.a1_in1k"
_FITTED_ON = "sample[:640]"  # The fewest that give a basis of full size.


def mark_for(encoder: Encoder) -> Mark:
    """The time depends on the basis's size alone."""
    basis = Draft.fit(encoder, load_images(_FITTED_ON), Allowance(), 0, silent).basis
    return Mark(
        encoder_identity=encoder.identity,
        slots=DEFAULT_SLOTS,
        key=secrets.token_hex(32),
        strength=1,
        basis=basis,
    )


def seconds_to_mark_one(encoder: Encoder, mark: Mark, photos: ImageSet) -> float:
    pixels = encoder.spec.preprocessing.prepare(photos[0])[None]
    batch = Batch(encoder.embed_prepared(pixels), pixels, np.zeros(1, int))
    with threadpool_limits(1):
        return float(
            np.median(timeit.repeat(partial(Fingerprinting(mark), batch), number=1, repeat=200))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    chosen = parser.parse_args()
    photos, encoder = load_images(chosen.photos), load_encoder(MODEL)
    files = (base64.b64encode(photos.encoded(n)).decode() for n in range(len(photos)))
    bodies = [json.dumps({"input": each}).encode() for each in files]
    mark = mark_for(encoder)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "registration.json"
        path.write_text(json.dumps({"id": "registration", "mark": mark.model_dump(mode="json")}))
        plain = partial(servers.encoderguard, MODEL)
        starts = {"plain": plain, "marked": partial(plain, "--registration", path)}
        turns = race(starts, bodies, chosen.seconds, chosen.rounds)
    logs = np.log(turns["marked"].rates / turns["plain"].rates)
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    rate, seconds = np.median(turns["plain"].rates), seconds_to_mark_one(encoder, mark, photos)
    print(f"Unmarked: {rate:.1f} images/s")
    print(f"Marked: {np.exp(logs.mean()):.3f} of that (95% interval {low:.3f} to {high:.3f})")
    share = seconds * rate / (os.cpu_count() or 1)
    print(f"Marking one image alone: {1000 * seconds:.2f} ms, or {share:.1%} of the cores' time")


if __name__ == "__main__":
    main()
