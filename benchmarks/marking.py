"""What marking and the defences cost the service, with the same model and photos."""

import argparse
import tempfile
import timeit
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks import servers
from benchmarks.load import photo_requests
from benchmarks.marks import encoder_mark, registration_options
from benchmarks.rounds import Turns, mean_ratio, run_in_turns
from encoderguard import Encoder, ImageSet, load_encoder, load_images
from encoderguard.defences.coverage.grid import CoverageGrid
from encoderguard.defences.emma.adapter import ADAPTER_FILE, Adapter
from encoderguard.defences.emma.adapter_network import AdapterNetwork
from encoderguard.embeddings import unit_rows
from service.ledger import open_ledger
from service.stages.adapter import AdapterStage
from service.stages.defences.catalogue import build_defences
from service.stages.defences.context import DefenceContext
from service.stages.fingerprint import FingerprintStage
from service.stages.stage import Batch, Stage

MODEL = "hf:timm/resnet18.a1_in1k"
_FITTED_ON = "sample[:640]"


def fitted_defences(encoder: Encoder, folder: Path) -> tuple[Adapter, list[str]]:
    """Make an adapter and four defences. Coverage spares nobody, so every answer gets noise."""
    images, dimension = load_images(_FITTED_ON), encoder.spec.dimension
    clean = np.array(encoder.embed(images))
    network = AdapterNetwork(clean, unit_length=False)
    torch.nn.init.normal_(network.output.weight, std=0.01)
    (adapter := network.exported(encoder.identity)).write(folder / ADAPTER_FILE)
    mean = clean.mean(axis=0)
    CoverageGrid(
        encoder_identity=encoder.identity,
        mean=mean,
        centres=unit_rows(clean[:256] - mean),
        spared=0.001,
        spared_noise=1,
        most_noise=1,
    ).write(grid := folder / "coverage.json")
    return adapter, [f"coverage:{grid}", "noise:0.1", "round:2", f"top-k:{dimension // 2}"]


def seconds_for_one(encoder: Encoder, stage: Stage, photos: ImageSet) -> float:
    """Time one stage alone on one image, on one thread."""
    pixels = encoder.spec.preprocessing.prepare(photos[0])[None]
    batch = Batch(encoder.embed_prepared(pixels), pixels, np.zeros(1, int))
    with threadpool_limits(1):
        return float(np.median(timeit.repeat(partial(stage, batch), number=1, repeat=200)))


def main() -> None:
    """Print the throughput with marking and with defences, and then each stage's own time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=40)
    chosen = parser.parse_args()
    photos, encoder = load_images(chosen.photos), load_encoder(MODEL)
    bodies = photo_requests(photos)
    mark = encoder_mark(encoder)
    with tempfile.TemporaryDirectory() as scratch, registration_options(mark) as marked:
        folder, plain = Path(scratch), partial(servers.encoderguard, MODEL)
        adapter, defences = fitted_defences(encoder, folder)
        stack = ["--emma", scratch, *(f"--defence={each}" for each in defences)]
        starts = {
            "plain": plain,
            "marked": partial(plain, *marked),
            "every defence at once": partial(plain, *stack),
        }
        timings = run_in_turns(starts, bodies, Turns(chosen.seconds, chosen.rounds))
        rates = timings.pop("plain").rates
        print(f"Plain: {np.median(rates):.1f} images/s")
        for name, each in timings.items():
            print(f"{name}, as a ratio to plain: {mean_ratio(each.rates, rates)}")
        (ledger := open_ledger(folder)).create("customer")
        context = DefenceContext(encoder.identity, encoder.spec.dimension, ledger)
        first = [FingerprintStage(mark), AdapterStage(adapter, is_marked_next=False)]
        for stage in (*first, *build_defences(defences, context)):
            seconds = seconds_for_one(encoder, stage, photos)
            share = seconds * np.median(rates) / joblib.cpu_count()
            print(
                f"{stage.name}, one image: {1000 * seconds:.2f} ms, {share:.2%} of the cores' time"
            )


if __name__ == "__main__":
    main()
