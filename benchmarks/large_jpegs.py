"""12-megapixel JPEGs to ResNet-18, with and without --fast-jpeg, beside another checkout."""

import argparse
import io
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks import servers
from benchmarks.load import file_requests
from benchmarks.marks import encoder_mark, in_first_version, registration_options
from benchmarks.rounds import Start, Turns, print_comparison, run_in_turns
from encoderguard import load_encoder, load_images
from encoderguard.arrays import Pixels

_MODEL = "hf:timm/resnet18.a1_in1k"
_SIZE = (4032, 3024)
_QUALITY = 92
_MAX_PHOTOS = 16


def as_camera_jpeg(photo: Pixels) -> bytes:
    """Scale and crop a photo to a phone camera's size, and return it as a baseline JPEG."""
    file = io.BytesIO()
    ImageOps.fit(Image.fromarray(photo), _SIZE).save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()


def main() -> None:
    """Print each server's throughput and cosine, relative to the other checkout's."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", metavar="DATA", help="Large photos: enlarged ones decode faster.")
    parser.add_argument("checkout", type=servers.checkout_path, help="The other checkout's folder.")
    parser.add_argument("--calibration", metavar="DATA", help="Other photos, to try int8 as well.")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=2, help="The least length of one turn.")
    parser.add_argument("--rounds", type=int, default=12)
    chosen = parser.parse_args()
    files = list(map(as_camera_jpeg, load_images(chosen.photos).select(slice(_MAX_PHOTOS))))
    print(f"{len(files)} JPEGs, of {np.mean(list(map(len, files))) / 1e6:.1f} MB on average")
    bodies = file_requests(files)
    mark = in_first_version(encoder_mark(load_encoder(_MODEL, device="cpu")))
    with registration_options(mark) as marked:
        serve = partial(servers.encoderguard, _MODEL, "--device", "cpu", *marked)
        this = partial(serve, checkout=Path(__file__).parents[1])
        starts: dict[str, Start] = {
            "The other checkout": partial(serve, checkout=chosen.checkout),
            "This one": this,
            "With --fast-jpeg": partial(this, "--fast-jpeg"),
        }
        if chosen.calibration:
            int8 = ("--precision=int8", "--calibration", chosen.calibration)
            starts["With --fast-jpeg, in int8"] = partial(this, "--fast-jpeg", *int8)
        turns = Turns(chosen.seconds, chosen.rounds, chosen.clients, times_lone_client=False)
        print_comparison(run_in_turns(starts, bodies, turns, checked=bodies))


if __name__ == "__main__":
    main()
