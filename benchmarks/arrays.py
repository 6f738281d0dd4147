"""The array route with `tiny`, against the same model with no server around it."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import numpy as np

from benchmarks import servers
from benchmarks.load import CLIENTS, measure
from benchmarks.tiny import SIDE, noise_images, save_tiny
from encoderguard.api.npy import to_npy
from encoderguard.encoders.loader import load_encoder
from encoderguard.terminal.output import show, table
from service.engines.engine import Engine
from service.engines.selection import start_engine
from service.settings import EngineSettings


def bare_rate(engine: Engine, side: int, seconds: float) -> float:
    """Measure an engine's images a second, with batches as many and as large as the service's."""
    batch, stop = noise_images(engine.batch_size, side), time.perf_counter() + seconds

    def run_batches(_: int) -> float:
        start, done = time.perf_counter(), 0
        while time.perf_counter() < stop:
            done += len(engine.network(batch))
        return done / (time.perf_counter() - start)

    with ThreadPoolExecutor(engine.workers) as pool:
        return sum(pool.map(run_batches, range(engine.workers)))


def main() -> None:
    """Print the images a second of bare torch, the bare engine and the route."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--images", type=int, default=256, help="The images in each request.")
    chosen = parser.parse_args()
    images = noise_images(chosen.images)
    bodies = repeat(to_npy(images))
    with tempfile.TemporaryDirectory() as folder:
        bundle = save_tiny(Path(folder))
        encoder = load_encoder(bundle)
        engines = {
            "Bare, torch": start_engine(encoder, EngineSettings(bundle, runtime="torch")),
            "Bare, the service's engine": start_engine(encoder, EngineSettings(bundle)),
        }
        rates: dict[str, list[float]] = {name: [] for name in [*engines, "The array route"]}
        with servers.encoderguard(
            str(bundle),
            "--cache",
            bundle,
            "--max-images",
            chosen.images,
            "--queue-images",
            4 * CLIENTS * chosen.images,
        ) as server:
            target = server.target("/v1/embeddings/array")
            for _ in range(chosen.rounds):
                for name, engine in engines.items():
                    rates[name].append(bare_rate(engine, SIDE, chosen.seconds))
                timing = measure(target, bodies, clients=CLIENTS, seconds=chosen.seconds)
                rates["The array route"].append(timing.requests_per_second * len(images))
    rows = []
    for name, found in rates.items():
        shares = np.divide(found, rates["Bare, the service's engine"])
        spread = "{:.0%} ({:.0%} to {:.0%})".format(*np.percentile(shares, [50, 25, 75]))
        rows.append([name, f"{np.median(found):,.0f}", spread])
    show({}, [table(["", "Images/s", "Share (quartiles)"], rows)], as_json=False)


if __name__ == "__main__":
    main()
