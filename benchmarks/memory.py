"""The memory of the service or the gateway over many full-size photos, refusals among them."""

import argparse
import base64
import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.gateway import instant_gateway
from benchmarks.load import send
from benchmarks.marks import encoder_mark, registration_options
from benchmarks.tiny import save_tiny
from encoderguard import load_encoder
from encoderguard.images.loader import load_images

_STEPS = 10
_IMAGES_PER_REQUEST = 4


@contextmanager
def tiny_service() -> Iterator[servers.Server]:
    """Run a service of the `tiny` encoder, with a fingerprint."""
    with tempfile.TemporaryDirectory() as folder:
        bundle = save_tiny(Path(folder))
        with (
            registration_options(encoder_mark(load_encoder(bundle, device="cpu"))) as marked,
            servers.encoderguard(str(bundle), "--cache", folder, *marked) as server,
        ):
            yield server


def main() -> None:
    """Print the service's memory at the start, and after each tenth of the images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="A folder of photos.")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--gateway", action="store_true", help="Measure the gateway instead.")
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    texts = cycle([base64.b64encode(photos.encoded(i)).decode() for i in range(len(photos))])
    groups = [list(islice(texts, _IMAGES_PER_REQUEST)) for _ in range(len(photos))]
    bodies = cycle([json.dumps({"input": group}).encode() for group in groups])
    requests = chosen.images // _STEPS // _IMAGES_PER_REQUEST
    with (
        instant_gateway() if chosen.gateway else tiny_service() as server,
        httpx.Client(headers=server.headers, trust_env=False) as http,
    ):
        print(f"{0:>9,} images: {server.memory_mib():.0f} MiB")
        for step in range(1, _STEPS + 1):
            send(server.target(), list(islice(bodies, requests)), clients=16)
            for *whole, last in groups:
                http.post(server.target().url, json={"input": [*whole, last[: len(last) // 8 * 4]]})
            answered = step * requests * _IMAGES_PER_REQUEST
            print(f"{answered:>9,} images: {server.memory_mib():.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
