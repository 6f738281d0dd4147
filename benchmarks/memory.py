"""The service's memory as it answers many full-size photos, refusals among them."""

import argparse
import base64
import json
import tempfile
from itertools import cycle, islice
from pathlib import Path

import httpx

from benchmarks import servers
from benchmarks.load import send
from benchmarks.tiny import save_tiny
from encoderguard.images.loader import load_images

_STEPS = 10
_IMAGES_PER_REQUEST = 4


def main() -> None:
    """Print the service's memory at the start, and after each tenth of the images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="A folder of photos.")
    parser.add_argument("--images", type=int, default=100_000)
    chosen = parser.parse_args()
    photos = load_images(chosen.photos)
    texts = cycle([base64.b64encode(photos.encoded(i)).decode() for i in range(len(photos))])
    groups = [list(islice(texts, _IMAGES_PER_REQUEST)) for _ in range(len(photos))]
    bodies = cycle([json.dumps({"input": group}).encode() for group in groups])
    requests = chosen.images // _STEPS // _IMAGES_PER_REQUEST
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.encoderguard(str(save_tiny(Path(folder))), "--cache", folder) as server,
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
