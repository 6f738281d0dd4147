"""EncoderGuard and Infinity in turn, on the same SigLIP and photos, and Infinity by the gateway."""

import argparse
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import servers
from benchmarks.load import infinity_requests
from benchmarks.marks import encoder_mark, registration_options, upstream_mark
from benchmarks.rounds import Start, Turns, mean_ratio, print_comparison, run_in_turns
from encoderguard import ImageSet, load_encoder, load_images
from encoderguard.images.decoder import decode_and_inspect

# Infinity has only its torch engine for images, and on a CPU every dtype but int8 runs in fp32.
_CANDIDATES = ["--batch-size 1", "--batch-size 4", "--compile"]
_INT8 = "--dtype int8"
_CHECKED_PHOTOS = 16


def tune(chosen: argparse.Namespace, photos: ImageSet, turns: Turns) -> None:
    """Time Infinity in its default settings and in others, which `--settings` can then name."""
    others = chosen.candidate or _CANDIDATES
    starts = {settings or "The defaults": _infinity(chosen, settings) for settings in ["", *others]}
    print_comparison(run_in_turns(starts, infinity_requests(photos), turns))


def compare_engines(chosen: argparse.Namespace, photos: ImageSet, turns: Turns) -> None:
    """Time both servers, exact and in int8, and compare their answers with Infinity's."""
    name, calibration = f"hf:{chosen.model}", f"{chosen.photos}[:{len(photos) // 2}]"
    bodies = infinity_requests(photos)
    # These photos are from the end of the folder, so int8 is not calibrated on them.
    checked: Sequence[bytes] = bodies[-min(_CHECKED_PHOTOS, len(bodies) // 4) :]
    with registration_options(encoder_mark(load_encoder(name, device="cpu"))) as marked:
        ours = partial(servers.encoderguard, name, "--device", "cpu", *marked)
        starts = {
            "Infinity": _infinity(chosen, chosen.settings),
            "Infinity, int8": _infinity(chosen, f"{chosen.settings} {_INT8}"),
            "EncoderGuard": ours,
            "EncoderGuard, int8": partial(ours, "--precision=int8", "--calibration", calibration),
        }
        print_comparison(run_in_turns(starts, bodies, turns, checked))


def compare_gateway(chosen: argparse.Namespace, photos: ImageSet, turns: Turns) -> None:
    """Time one Infinity alone, and through the gateway."""
    with (
        _infinity(chosen, chosen.settings)() as infinity,
        registration_options(upstream_mark(infinity)) as marked,
        servers.gateway(infinity, "--upstream-model", chosen.model, *marked) as gateway,
    ):
        starts: dict[str, Start] = {
            "Infinity": partial(nullcontext, infinity),
            "Through the gateway": partial(nullcontext, gateway),
        }
        results = run_in_turns(starts, infinity_requests(photos), turns)
    print_comparison(results)
    alone, own = (np.array(each.cpu_seconds_per_request) for each in results.values())
    print(f"The gateway's CPU time, as a ratio to Infinity's: {mean_ratio(own, alone)}")


def _infinity(chosen: argparse.Namespace, settings: str) -> Start:
    return partial(servers.infinity, chosen.infinity, chosen.model, *shlex.split(settings))


def main() -> None:
    """Run one of the three comparisons, and print its table."""
    comparisons = {"tune": tune, "engines": compare_engines, "gateway": compare_gateway}
    default_rounds = {"tune": 3, "engines": 8, "gateway": 16}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("photos", help="A folder. int8 is calibrated on its first half.")
    parser.add_argument("--infinity", type=Path, required=True, help="The infinity_emb program.")
    parser.add_argument("--model", default="google/siglip-base-patch16-224")
    parser.add_argument("--settings", default="", help="Options of infinity_emb v2.")
    parser.add_argument("--candidate", action="append", help="For tune: other settings to try.")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=3, help="The least length of one turn.")
    parser.add_argument("--rounds", type=int)
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    # A grey JPEG stops Infinity for good.
    rgb = [i for i in range(len(photos)) if decode_and_inspect(photos.encoded(i), "A photo")[1]]
    rounds = chosen.rounds or default_rounds[chosen.comparison]
    turns = Turns(chosen.seconds, rounds, chosen.clients, times_lone_client=False)
    comparisons[chosen.comparison](chosen, photos.select(rgb), turns)


if __name__ == "__main__":
    main()
