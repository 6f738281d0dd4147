"""The share of a busy service's CPU time that goes to alerts and to recording purchases.

A share of CPU time hardly depends on what else the machine is doing, whereas two throughputs that
differ by a hundredth cannot be told apart. A purchase is recorded by one of the statements that
charge a request, and all of those are counted. So is, apart, their transaction's write to the disk,
which a charge needs anyway.
"""

import argparse
import io
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any
from unittest.mock import patch

import numpy as np
from PIL import Image

from benchmarks.load import CLIENTS, Target, measure
from benchmarks.marks import encoder_mark
from encoderguard import ImageSet, load_encoder, load_images
from encoderguard.api.remote_formats import image_request
from encoderguard.storage.temporary import temporary_folder
from service.alerts.monitor import AlertMonitor
from service.alerts.watcher import Watcher
from service.factory import load_service
from service.ledger import open_ledger, sqlite_charges
from service.model_options import ModelOptions
from service.offer import Offer
from service.settings import DEFAULT_CACHE, Settings
from workbench.runtime.servers import service_in_thread

_IMAGES = 256  # More than a window, which would never fill with fewer.


def distinct_requests(images: ImageSet, per_request: int) -> list[bytes]:
    """Make bodies of distinct JPEGs. If the images are too few, their margins are cut off too."""
    files = []
    for number in range(_IMAGES):
        margin, index = divmod(number, len(images))
        Image.fromarray(images[index][4 * margin :]).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    starts = range(0, _IMAGES, per_request)
    return [image_request("infinity", files[n : n + per_request], None) for n in starts]


@contextmanager
def timed(owner: object, method: str) -> Iterator[list[float]]:
    """Yield a list that gets the CPU seconds of each call to a class's or module's function."""
    seconds: list[float] = []
    original: Callable[..., Any] = getattr(owner, method)

    def call(*arguments: Any) -> Any:
        started = time.thread_time()
        try:
            return original(*arguments)
        finally:
            seconds.append(time.thread_time() - started)

    with patch.object(owner, method, call):
        yield seconds


def main() -> None:
    """Print the CPU time for an image, and the shares of it that alerts and the ledger take."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA")
    parser.add_argument("--encoder", default="hf:timm/resnet18.a1_in1k")
    parser.add_argument("--images-per-request", type=int, default=1, choices=(1, 8, 32))
    parser.add_argument("--seconds", type=float, default=30)
    chosen = parser.parse_args()
    logging.disable(logging.WARNING)  # Photos with their margins cut off raise an alert.
    bodies = cycle(distinct_requests(load_images(chosen.photos), chosen.images_per_request))
    offer = Offer(mark=encoder_mark(load_encoder(chosen.encoder)))
    with temporary_folder() as folder:
        ledger, options = open_ledger(folder), ModelOptions(encoder=chosen.encoder, device="cpu")
        cache = DEFAULT_CACHE.expanduser()
        service = load_service([(options, offer)], ledger, Settings(), cache=cache, threads=None)
        key = ledger.create("benchmark", 10**12)
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        with service_in_thread(service) as url:
            target = Target(f"{url}/v1/embeddings", headers)
            measure(target, bodies, clients=CLIENTS, seconds=2)
            with (
                timed(Watcher, "__call__") as watching,
                timed(AlertMonitor, "store") as storing,
                timed(sqlite_charges, "commit") as recording,
                timed(type(ledger), "commit") as charging,
            ):
                before = time.process_time() - time.thread_time()  # The clients use this thread.
                timing = measure(target, bodies, clients=CLIENTS, seconds=chosen.seconds)
                total = time.process_time() - time.thread_time() - before
    images = timing.requests * chosen.images_per_request
    print(f"The service: {1000 * total / images:.2f} ms of CPU time for each of {images:,} images")
    parts = {
        "Alerts": watching + storing,
        "The statements that charge and record a purchase": recording,
        "Those with their transaction": charging,
    }
    for name, calls in parts.items():
        print(f"{name}: {1000 * np.sum(calls) / images:.3f} ms, {np.sum(calls) / total:.2%}")


if __name__ == "__main__":
    main()
