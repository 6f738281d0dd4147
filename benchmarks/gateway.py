"""The gateway's own cost, before an upstream that answers at once."""

import argparse
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from PIL import Image, ImageOps
from scipy import stats

from benchmarks import servers
from benchmarks.marks import registration_options, upstream_mark
from benchmarks.rounds import Turns, run_in_turns
from encoderguard import ImageSet, load_images
from encoderguard.api.remote_formats import image_request

_IMAGES_PER_REQUEST = 32


@contextmanager
def instant_gateway(*, embedding_only: bool = False) -> Iterator[servers.Server]:
    """Run a gateway with a fingerprint, before an upstream that answers at once."""
    with (
        servers.instant_upstream() as upstream,
        registration_options(upstream_mark(upstream, embedding_only=embedding_only)) as marked,
        servers.gateway(upstream, *marked) as gateway,
    ):
        yield gateway


def small_requests(photos: ImageSet, side: int, kind: str) -> list[bytes]:
    """Make bodies of 32 square thumbnails of the photos each, as files of that `kind`."""
    files = []
    for photo in photos:
        ImageOps.fit(Image.fromarray(photo), (side, side)).save(file := io.BytesIO(), kind)
        files.append(file.getvalue())
    groups = np.random.default_rng(0).integers(len(files), size=(16, _IMAGES_PER_REQUEST))
    return [image_request("infinity", [files[i] for i in group], None) for group in groups]


def main() -> None:
    """Print the images that the gateway answers for each second of its process's CPU time."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA")
    parser.add_argument("--side", type=int, default=32, help="The images' size, in pixels.")
    parser.add_argument("--seconds", type=float, default=2, help="The length of one turn.")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--embedding-only", action="store_true", help="Mark without the pixels.")
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    turns = Turns(chosen.seconds, chosen.rounds, times_lone_client=False)
    gateway = partial(instant_gateway, embedding_only=chosen.embedding_only)
    for kind in ("JPEG", "PNG"):
        bodies = small_requests(photos, chosen.side, kind)
        (timings,) = run_in_turns({kind: gateway}, bodies, turns).values()
        rates = _IMAGES_PER_REQUEST / np.array(timings.cpu_seconds_per_request)
        low, high = stats.ttest_1samp(rates, 0).confidence_interval()
        print(f"{kind}: {_IMAGES_PER_REQUEST * np.median(timings.rates):,.0f} images/s")
        print(f"  Images a CPU-second: {rates.mean():,.0f} (95%: {low:,.0f} to {high:,.0f})")


if __name__ == "__main__":
    main()
