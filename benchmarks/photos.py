"""EncoderGuard and LitServe in turn, on the same model and photos."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle

import joblib
import numpy as np

from benchmarks import servers
from benchmarks.load import CLIENTS, answers_to, measure, photo_requests
from benchmarks.marks import encoder_mark, registration_options
from benchmarks.rounds import Start, Timings, Turns, run_in_turns
from encoderguard import load_encoder
from encoderguard.arrays import Floats
from encoderguard.embeddings import row_cosines
from encoderguard.images.loader import load_images
from encoderguard.terminal.output import show, table

_LITSERVE_BATCHES = (1, 4, 8, 16)
_TUNING_ROUNDS = 3


def litserve_in(model: str, workers: int, batch: int) -> tuple[str, Start]:
    """Name one setting of LitServe, and return the function that starts it."""
    threads = joblib.cpu_count() // workers
    options = ("--workers", workers, "--threads", threads, "--batch", batch)
    name = f"LitServe, {workers}×{threads} threads, batch {batch}"
    return name, partial(servers.litserve, model, *options)


def tune_litserve(model: str, bodies: Sequence[bytes], seconds: float) -> dict[str, Start]:
    """Find LitServe's best settings for throughput and for one client, and add an ONNX variant."""
    cores = joblib.cpu_count()
    candidates: dict[str, Start] = {}
    for workers in sorted({1, min(2, cores), min(8, cores)}):  # In groups, to fit in memory.
        group = dict(litserve_in(model, workers, batch) for batch in _LITSERVE_BATCHES)
        candidates |= best_settings(group, bodies, seconds)
    best = best_settings(candidates, bodies, seconds)
    fastest = next(iter(best))
    return best | {f"{fastest}, ONNX": partial(best[fastest], "--onnx")}


def best_settings(
    starts: Mapping[str, Start], bodies: Sequence[bytes], seconds: float
) -> dict[str, Start]:
    """Keep the server with the highest throughput, and the one with the shortest lone wait."""
    results = run_in_turns(starts, bodies, Turns(seconds, _TUNING_ROUNDS))
    rates = {name: np.median(timings.rates) for name, timings in results.items()}
    waits = {name: np.median(timings.lone_p50s) for name, timings in results.items()}
    for name in starts:
        print(f"{name}: {rates[name]:.1f} images/s, {waits[name]:.0f} ms alone", file=sys.stderr)
    fastest, quickest = max(starts, key=rates.__getitem__), min(starts, key=waits.__getitem__)
    return {name: starts[name] for name in (fastest, quickest)}


def memory_and_answers(start: Start, bodies: Sequence[bytes]) -> tuple[float, Floats]:
    """Run one server alone, and return its peak MiB and its answers to the photos' second half."""
    with start() as server, server.watching_memory():
        target = server.target()
        measure(target, cycle(bodies), clients=CLIENTS, seconds=10)
        answers = answers_to(target, bodies[len(bodies) // 2 :])
    return server.peak_mib, answers


def report(results: dict[str, Timings], apart: dict[str, tuple[float, Floats]]) -> None:
    """Print the table. Ratios are within a round, to LitServe's best settings for that measure."""

    def with_quartiles(ratios: Floats) -> str:
        return "{:.2f} ({:.2f} to {:.2f})".format(*np.percentile(ratios, [50, 25, 75]))

    peers = [name for name in results if "LitServe" in name and "ONNX" not in name]
    fastest, quickest, rows = peers[0], peers[-1], []
    for name, timings in results.items():
        waits = np.concatenate([timing.latencies_ms for timing in timings.busy])
        peak_mib, answers = apart[name]
        rows.append(
            [
                name,
                f"{np.median(timings.rates):.1f}",
                with_quartiles(timings.rates / results[fastest].rates),
                *(f"{wait:.0f}" for wait in np.percentile(waits, [50, 99])),
                f"{np.median(timings.lone_p50s):.0f}",
                with_quartiles(timings.lone_p50s / results[quickest].lone_p50s),
                f"{peak_mib:,.0f}",
                f"{row_cosines(answers, apart[fastest][1]).mean():.5f}",
            ]
        )
    header = ["", "Images/s", "Ratio", "p50 ms", "p99 ms", "Alone ms", "Ratio", "MiB", "Cosine"]
    show({}, [table(header, rows)], as_json=False)


def main() -> None:
    """Tune LitServe, time it beside EncoderGuard in fp32 and int8, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="A folder. int8 is calibrated on its first half.")
    parser.add_argument(
        "--model", default="timm/resnet18.a1_in1k", help="A timm model on Hugging Face."
    )
    parser.add_argument("--seconds", type=float, default=5, help="The length of one turn.")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument(
        "--litserve",
        type=int,
        nargs=2,
        metavar=("WORKERS", "BATCH"),
        help="LitServe's best setting, if an earlier run has found it.",
    )
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    bodies = photo_requests(photos)
    name = f"hf:{chosen.model}"
    int8 = ("--precision", "int8", "--calibration", f"{chosen.photos}[:{len(photos) // 2}]")
    if chosen.litserve:
        starts = dict([litserve_in(chosen.model, *chosen.litserve)])
    else:
        starts = tune_litserve(chosen.model, bodies, chosen.seconds)
    with registration_options(encoder_mark(load_encoder(name, device="cpu"))) as marked:
        ours = partial(servers.encoderguard, name, *marked)
        starts |= {"EncoderGuard": ours, "EncoderGuard, int8": partial(ours, *int8)}
        results = run_in_turns(starts, bodies, Turns(chosen.seconds, chosen.rounds))
        report(results, {each: memory_and_answers(starts[each], bodies) for each in starts})


if __name__ == "__main__":
    main()
