"""EncoderGuard and LitServe in turn, on the same model and photos."""

import argparse
import base64
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

import httpx
import numpy as np

from benchmarks import servers
from benchmarks.load import Timing, measure
from encoderguard.arrays import Floats
from encoderguard.embeddings import row_cosines
from encoderguard.images.loader import load_images
from encoderguard.terminal.output import show, table

CLIENTS = 16
_LITSERVE_BATCHES = (1, 4, 8, 16)
_TUNING_ROUNDS = 3

Start = Callable[[], AbstractContextManager[servers.Server]]


@dataclass
class Turns:
    busy: list[Timing] = field(default_factory=list)
    alone: list[Timing] = field(default_factory=list)

    @property
    def rates(self) -> Floats:
        return np.array([timing.requests_per_second for timing in self.busy])

    @property
    def lone_p50s(self) -> Floats:
        return np.array([np.median(timing.latencies_ms) for timing in self.alone])


def race(
    starts: Mapping[str, Start], bodies: Sequence[bytes], seconds: float, rounds: int
) -> dict[str, Turns]:
    """In short turns, since a shared machine's speed drifts within a minute."""
    results, photos = {name: Turns() for name in starts}, {name: cycle(bodies) for name in starts}
    with ExitStack() as running:
        started = {}
        for name, start in starts.items():
            server = started[name] = running.enter_context(start())
            measure(server.target(), photos[name], clients=CLIENTS, seconds=2)
            server.pause()
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            for name, server in started.items():
                load = partial(measure, server.target(), photos[name])
                with server.resumed():
                    results[name].busy.append(load(clients=CLIENTS, seconds=seconds))
                    results[name].alone.append(load(clients=1, seconds=seconds / 4))
    return results


def tune_litserve(model: str, bodies: Sequence[bytes], seconds: float) -> dict[str, Start]:
    """Its best settings for throughput, its best for one client, and the first in ONNX Runtime."""
    cores = os.cpu_count() or 1
    finalists: dict[str, Start] = {}
    for workers in sorted({1, min(2, cores), min(8, cores)}):  # In heats, to fit in memory.
        layout = ("--workers", workers, "--threads", cores // workers)
        heat: dict[str, Start] = {
            f"LitServe, {workers}×{cores // workers} threads, batch {batch}": partial(
                servers.litserve, model, *layout, "--batch", batch
            )
            for batch in _LITSERVE_BATCHES
        }
        finalists |= winners(heat, bodies, seconds)
    best = winners(finalists, bodies, seconds)
    fastest = next(iter(best))
    return best | {f"{fastest}, ONNX": partial(best[fastest], "--onnx")}


def winners(
    starts: Mapping[str, Start], bodies: Sequence[bytes], seconds: float
) -> dict[str, Start]:
    results = race(starts, bodies, seconds, _TUNING_ROUNDS)
    rates = {name: np.median(turns.rates) for name, turns in results.items()}
    waits = {name: np.median(turns.lone_p50s) for name, turns in results.items()}
    for name in starts:
        print(f"{name}: {rates[name]:.1f} images/s, {waits[name]:.0f} ms alone", file=sys.stderr)
    fastest, quickest = max(starts, key=rates.__getitem__), min(starts, key=waits.__getitem__)
    return {name: starts[name] for name in (fastest, quickest)}


def memory_and_answers(start: Start, bodies: Sequence[bytes]) -> tuple[float, Floats]:
    """With no other server to share pages with. The answers are for the photos' second half."""
    with start() as server, server.watching_memory():
        target = server.target()
        measure(target, cycle(bodies), clients=CLIENTS, seconds=10)
        with httpx.Client(headers=target.headers, trust_env=False) as http:
            answers = [http.post(target.url, content=b).json() for b in bodies[len(bodies) // 2 :]]
    return server.peak_mib, np.array([answer["data"][0]["embedding"] for answer in answers])


def report(results: dict[str, Turns], apart: dict[str, tuple[float, Floats]]) -> None:
    """Ratios are taken within a round, to LitServe's best settings for that measure."""

    def with_quartiles(ratios: Floats) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(*np.percentile(ratios, [50, 25, 75]))

    peers = [name for name in results if "LitServe" in name and "ONNX" not in name]
    fastest, quickest, rows = peers[0], peers[-1], []
    for name, turns in results.items():
        waits = np.concatenate([timing.latencies_ms for timing in turns.busy])
        peak_mib, answers = apart[name]
        rows.append(
            [
                name,
                f"{np.median(turns.rates):.1f}",
                with_quartiles(turns.rates / results[fastest].rates),
                *(f"{wait:.0f}" for wait in np.percentile(waits, [50, 99])),
                f"{np.median(turns.lone_p50s):.0f}",
                with_quartiles(turns.lone_p50s / results[quickest].lone_p50s),
                f"{peak_mib:,.0f}",
                f"{row_cosines(answers, apart[fastest][1]).mean():.5f}",
            ]
        )
    header = ["", "Images/s", "Ratio", "p50 ms", "p99 ms", "Alone ms", "Ratio", "MiB", "Cosine"]
    show({}, [table(header, rows)], as_json=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="A folder. int8 is calibrated on its first half.")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="One of timm's.")
    parser.add_argument("--seconds", type=float, default=5, help="Of one turn.")
    parser.add_argument("--rounds", type=int, default=15)
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    texts = (base64.b64encode(photos.encoded(index)).decode() for index in range(len(photos)))
    bodies = [json.dumps({"input": text}).encode() for text in texts]

    ours = partial(servers.encoderguard, f"hf:{chosen.model}")
    int8 = ("--precision", "int8", "--calibration", f"{chosen.photos}[:{len(photos) // 2}]")
    starts = tune_litserve(chosen.model, bodies, chosen.seconds)
    starts |= {"EncoderGuard": ours, "EncoderGuard, int8": partial(ours, *int8)}
    results = race(starts, bodies, chosen.seconds, chosen.rounds)
    report(results, {name: memory_and_answers(start, bodies) for name, start in starts.items()})


if __name__ == "__main__":
    main()
