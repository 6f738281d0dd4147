"""This checkout's service beside another checkout's, such as a release, in short turns."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import servers
from benchmarks.load import photo_requests
from benchmarks.rounds import Start, Turns, mean_ratio, run_in_turns
from benchmarks.tiny import save_tiny
from encoderguard import load_images


def main() -> None:
    """Print this checkout's throughput and latency as ratios to the other checkout's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA")
    parser.add_argument("checkout", type=servers.checkout_path, help="The other checkout's folder.")
    parser.add_argument("--seconds", type=float, default=2, help="The length of one turn.")
    parser.add_argument("--rounds", type=int, default=30)
    chosen = parser.parse_args()
    turns = Turns(chosen.seconds, chosen.rounds)
    checkouts = {"this": Path(__file__).parents[1], "other": chosen.checkout}
    bodies = photo_requests(load_images(chosen.photos))
    with tempfile.TemporaryDirectory() as folder:
        # With `tiny` the network hides none of the cost of HTTP, the ledger and the log.
        encoders = {"ResNet-18": "hf:timm/resnet18.a1_in1k", "tiny": str(save_tiny(Path(folder)))}
        for title, encoder in encoders.items():
            starts: dict[str, Start] = {
                name: partial(servers.encoderguard, encoder, "--cache", folder, checkout=path)
                for name, path in checkouts.items()
            }
            this, other = run_in_turns(starts, bodies, turns).values()
            print(f"{title}: {np.median(this.rates):.1f} images/s")
            print(f"  Throughput: {mean_ratio(this.rates, other.rates)}")
            print(f"  A lone client's wait: {mean_ratio(this.lone_p50s, other.lone_p50s)}")


if __name__ == "__main__":
    main()
