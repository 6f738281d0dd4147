"""Serving and training on a GPU, with the distance of its answers from the CPU's."""

import argparse
import sys
import tempfile
import time
from itertools import repeat
from pathlib import Path

import numpy as np
import torch

from benchmarks import servers
from benchmarks.arrays import bare_rate
from benchmarks.load import CLIENTS, measure
from benchmarks.tiny import noise_images
from encoderguard import (
    EncoderGuardError,
    ImageSet,
    Schedule,
    load_encoder,
    save_bundle,
    train_simclr,
)
from encoderguard.api.npy import to_npy
from encoderguard.devices import device_name, resolve_device
from encoderguard.encoders.architectures import ARCHITECTURES
from encoderguard.terminal.output import show, table
from service.engines.engine import relative_distance, trial_images
from service.engines.selection import start_engine
from service.settings import EngineSettings, Precision

_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16")
_TRAINING_BATCHES = 8


def train_and_save(bundle: Path, chosen: argparse.Namespace) -> float:
    """Train an encoder on noise, save it, and return the images a second after the first epoch."""
    side, times = ARCHITECTURES[chosen.arch].input_size, []
    images = ImageSet.from_array(noise_images(_TRAINING_BATCHES * chosen.images, side))
    encoder = train_simclr(
        images,
        Schedule(1 + chosen.rounds, batch_size=chosen.images),
        architecture=chosen.arch,
        device=chosen.device,
        progress=lambda stage, *_: stage == "Training" and times.append(time.perf_counter()),
    )
    save_bundle(encoder, bundle)
    return chosen.images / np.diff(times[_TRAINING_BATCHES - 1 :]).mean()


def measure_serving(bundle: Path, precision: Precision, chosen: argparse.Namespace) -> dict:
    """Return the images a second of the bare engine and the array route, and the engine's error."""
    encoder = load_encoder(bundle, device=chosen.device)
    engine = start_engine(encoder, EngineSettings(bundle, precision=precision))
    side = encoder.spec.preprocessing.input_size
    exact = load_encoder(bundle, device="cpu").embed(trial_images(side))
    bodies, bare, route = repeat(to_npy(noise_images(chosen.images, side))), [], []
    options = ["--device", chosen.device, "--precision", precision, "--max-images", chosen.images]
    options += ["--queue-images", 4 * CLIENTS * chosen.images, "--queue-bytes", 1 << 34]
    with servers.encoderguard(str(bundle), *options) as server:
        target = server.target("/v1/embeddings/array")
        for _ in range(chosen.rounds):
            bare.append(bare_rate(engine, side, chosen.seconds))
            timing = measure(target, bodies, clients=CLIENTS, seconds=chosen.seconds)
            route.append(timing.requests_per_second * chosen.images)
    return {
        "precision": precision,
        "engine": np.median(bare),
        "route": np.median(route),
        "distance": relative_distance(engine.network(trial_images(side)), exact),
    }


def main() -> None:
    """Print the GPU's speed at each precision, or say that there is no GPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arch", default="resnet18", choices=ARCHITECTURES)
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N.")
    parser.add_argument("--seconds", type=float, default=2, help="The length of one turn.")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--images", type=int, default=64, help="The images in a request or a step.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    chosen = parser.parse_args()
    if not torch.cuda.device_count():
        text = "This machine has no CUDA GPU, so nothing was measured."
        show({"gpu": None}, text, as_json=chosen.json)
        return
    gpu = device_name(resolve_device(chosen.device))
    with tempfile.TemporaryDirectory() as folder:
        training = train_and_save(Path(folder), chosen)
        rows = [measure_serving(Path(folder), precision, chosen) for precision in _PRECISIONS]
    columns = ["Precision", "Bare engine, images/s", "The array route, images/s", "Distance"]
    row_format = "{precision} {engine:,.0f} {route:,.0f} {distance:.1e}"
    text = [
        f"{chosen.arch} on {gpu}, with torch {torch.__version__}",
        table(columns, [row_format.format(**row).split() for row in rows]),
        f"SimCLR trains on {training:,.0f} images/s.",
    ]
    show({"gpu": gpu, "rows": rows, "training": training}, text, as_json=chosen.json)


if __name__ == "__main__":
    try:
        main()
    except EncoderGuardError as error:
        sys.exit(f"Error: {error}")
