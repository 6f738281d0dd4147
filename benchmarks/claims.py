"""The time and memory of a claim at two sizes of pool, and the memory of `compare`.

python -m benchmarks.claims DATA
"""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import typer

from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.schemas import DEFAULT_LEVEL
from arbitrator.storage.registry import Registry
from encoderguard import Schedule, load_images, train_simclr
from encoderguard.progress import silent
from encoderguard.run_options import RunOptions
from workbench.operations.analysis import compare_encoders
from workbench.runtime.processes import Children
from workbench.runtime.servers import start_arbitrator


@contextmanager
def measured(what: str) -> Iterator[None]:
    """Print the context's time, and the peak memory of this process's descendants together."""
    peak, is_over, started = 0, threading.Event(), time.monotonic()

    def watch() -> None:
        nonlocal peak
        while not is_over.wait(0.25):
            with suppress(psutil.Error):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_full_info().pss for child in children))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
    print(f"{what}: {time.monotonic() - started:.1f} s, {peak / 1e9:.2f} GB", flush=True)


def time_claim(data: str, pool: int, folder: Path, children: Children) -> None:
    """Measure one claim. No reference is trained, since a claim only reads their scores."""
    images, state = load_images(data).select(slice(pool)), folder / f"state-{pool}"
    owner, suspect = (train_simclr(images.select(slice(256)), Schedule(2), seed=n) for n in (0, 1))
    key = Registry(state).create_party("owner")
    with ArbitratorClient(start_arbitrator(children, "arbitrator", state, "auto"), key) as client:
        enrolment = client.enrol(images, InferenceSettings(references=0))
        registration = client.register(owner, enrolment, DEFAULT_LEVEL)
        while not any((state / "reference-scores").glob("[!.]*.npz")):
            time.sleep(0.5)
        with measured(f"A claim on {len(images):,} images"):
            client.report(client.claim(registration, suspect, silent))


def time_compare(rows: int, folder: Path, children: Children) -> None:
    """Measure the comparison of two files of random embeddings."""
    files = [folder / "a.npy", folder / "b.npy"]
    for seed, file in enumerate(files):
        np.save(file, np.random.default_rng(seed).standard_normal((rows, 2048), dtype=np.float32))
    compare = partial(compare_encoders, *map(str, files), None, client=None)
    with measured(f"compare on {rows:,} × 2,048"):
        children.start("compare", compare, RunOptions()).result()


def main(data: str, pools: str = "4000,40000", rows: int = 20_000, threads: int = 2) -> None:
    """Measure a claim at each size of pool, and then a comparison of so many rows."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for pool in filter(None, pools.split(",")):
            with Children(folder / "logs", threads=threads) as children:
                time_claim(data, int(pool), folder, children)
        if rows:
            with Children(folder / "logs", threads=threads) as children:
                time_compare(rows, folder, children)


if __name__ == "__main__":
    typer.run(main)
