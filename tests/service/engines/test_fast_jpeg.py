"""`serve --fast-jpeg`, which scales large JPEGs down as it decodes them."""

import base64
import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from encoderguard.embeddings import row_cosines
from encoderguard.images.decoder import decode_image
from service.engines.selection import start_engine
from service.ledger import open_ledger
from service.settings import EngineSettings
from tests.harness.samples import encode, photos
from tests.harness.service import embeddings_of, error_of, service_in_thread, used

(PHOTO,) = photos([(640, 480)])


def turned(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode(PHOTO, "JPEG", exif=exif)


JPEGS = {
    "baseline": encode(PHOTO, "JPEG"),
    "full chroma": encode(PHOTO, "JPEG", subsampling=0),
    "progressive": encode(PHOTO, "JPEG", progressive=True),
    "grey": encode(PHOTO.convert("L"), "JPEG"),
    "CMYK": encode(PHOTO.convert("CMYK"), "JPEG"),
    "with a second picture": encode(PHOTO, "MPO", save_all=True, append_images=[PHOTO.rotate(90)]),
    **{f"orientation {number}": turned(number) for number in range(2, 9)},
}


@pytest.mark.parametrize("kind", JPEGS)
def test_a_scaled_jpeg_is_the_whole_one_averaged(kind):
    whole = Image.fromarray(decode_image(JPEGS[kind], kind))
    scaled, expected = decode_image(JPEGS[kind], kind, least_side=100), np.asarray(whole.reduce(4))
    assert scaled.shape == expected.shape
    assert np.abs(scaled.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("least", "height"), [(1, 60), (60, 60), (61, 120), (241, 480), (999, 480)]
)
def test_no_side_is_scaled_below_the_least(least, height):
    assert len(decode_image(JPEGS["baseline"], "photo", least_side=least)) == height


@pytest.mark.parametrize(
    ("kind", "options"), [("PNG", {}), ("WEBP", {}), ("HEIF", {"thumbnails": [64]})]
)
def test_other_formats_are_decoded_whole(kind, options):
    if kind == "HEIF":
        pytest.importorskip("pillow_heif")
    file = encode(PHOTO.reduce(4), kind, **options)
    np.testing.assert_array_equal(decode_image(file, kind, least_side=8), decode_image(file, kind))


@pytest.fixture
def customer(encoder, tmp_path):
    with ExitStack() as stack:

        def start(*, fast_jpeg):
            cache = Path(os.environ["ENCODERGUARD_CACHE"])
            engine = start_engine(encoder, EngineSettings(cache, fast_jpeg=fast_jpeg))
            ledger = open_ledger(tmp_path / str(fast_jpeg))
            running = stack.enter_context(service_in_thread(encoder, ledger, engine))
            return stack.enter_context(running.customer("acme"))

        yield start


def ask(http, files):
    texts = [base64.b64encode(file).decode() for file in files]
    return http.post("/v1/embeddings", json={"input": texts})


def test_the_service_gives_nearly_the_exact_answers_under_another_revision(customer):
    both = customer(fast_jpeg=False), customer(fast_jpeg=True)
    exact, fast = (embeddings_of(ask(http, JPEGS.values())) for http in both)
    assert row_cosines(fast, exact).min() > 0.999
    assert len({http.get("/v1/models").json()["data"][0]["revision"] for http in both}) == 2


@pytest.mark.parametrize("kind", ["baseline", "progressive"])
def test_a_truncated_jpeg_is_still_refused_and_not_charged(customer, kind):
    http, file = customer(fast_jpeg=True), JPEGS[kind]
    error = error_of(ask(http, [file, file[: len(file) * 9 // 10]]), 400)
    assert "input[1] is a truncated JPEG" in error["message"]
    assert used(http) == 0
