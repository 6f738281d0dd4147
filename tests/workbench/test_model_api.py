"""What `register` sends to the owner's API, and how it takes that API's refusals."""

import base64
import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from encoderguard import load_images
from encoderguard.errors import ApiError, EncoderError
from encoderguard.images.decoder import decode_and_inspect, decode_image
from tests.harness.arbitration import competitor_serving
from tests.harness.samples import encode, random_images, write_files
from workbench.operations import model_api
from workbench.operations.model_api import ModelApi


class Corners:
    """A model whose answer is an image's first pixel."""

    def embed(self, images):
        return np.array([[*image[0, 0], 255] for image in images], np.float32)


@pytest.fixture(scope="module")
def running():
    with competitor_serving(Corners()) as server:
        yield server


@pytest.fixture
def server(running):
    running.reset()
    return running


@pytest.fixture
def api(server):
    with ModelApi(server.url, "jina", "model", None) as api:
        yield api


def sizes_of_requests(server):
    return [len(body["input"]) for body in server.bodies]


def test_requests_shrink_after_a_413_and_the_answers_keep_their_order(server, api):
    images, reports = random_images(50, 8, 8), []
    answers = api.embed(images, lambda _, done, total: reports.append((done, total)))
    assert sizes_of_requests(server) == [32, 16, 16, 16, 2]
    assert answers[:, :3] / answers[:, 3:] * 255 == pytest.approx(images[:, 0, 0], abs=1e-3)
    assert reports == [(16, 50), (32, 50), (48, 50), (50, 50)]


def test_large_files_go_a_few_at_a_time(server, api, monkeypatch):
    images = random_images(7, 64, 64)
    monkeypatch.setattr(model_api, "_BYTES_PER_REQUEST", 2.5 * images[0].nbytes)
    api.embed(images)
    assert sizes_of_requests(server) == [3, 3, 1]


def test_a_plain_photo_goes_as_it_is_and_any_other_image_as_rgb_of_4_pixels(server, api, tmp_path):
    (photo,), turned = random_images(1, 20, 30), Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    files = {
        "0.jpg": encode(photo, "JPEG"),
        "1.jpg": encode(photo[..., 0], "JPEG"),
        "2.jpg": encode(photo, "JPEG", exif=turned),
        "3.webp": encode(photo, "WEBP"),
        "4.png": encode(photo[:1, :9], "PNG"),
        "5.png": encode(photo[:3, :3], "PNG"),
    }
    write_files(tmp_path, files)
    api.embed(images := load_images(str(tmp_path)))
    sent = [base64.b64decode(item["image"]) for item in server.bodies[0]["input"]]
    assert sent[0] == files["0.jpg"]
    assert all(decode_and_inspect(file, "It")[1] for file in sent)
    for index in range(4):
        assert np.array_equal(decode_image(sent[index], "It"), images[index])
    assert [image.shape[:2] for image in server.images[4:]] == [(4, 9), (6, 6)]


def test_an_image_that_is_refused_alone_is_named(server, api):
    server.fault = lambda number: (413, {}, b"{}") if number > 2 else None
    with pytest.raises(EncoderError, match=r"refuses row 16 of the array\. .* answered 413"):
        api.embed(random_images(40, 8, 8))


def test_a_wrong_key_is_not_tried_again_with_fewer_images(server, api):
    server.fault = lambda _: (401, {}, b"{}")
    with pytest.raises(ApiError, match=r"answered 401.* as --upstream-key"):
        api.embed(random_images(8, 8, 8))
    assert sizes_of_requests(server) == [8]


def test_texts_of_another_dimension_than_the_images_are_refused(server, api):
    api.embed(random_images(1, 8, 8))
    server.fault = lambda _: (200, {}, json.dumps({"data": [{"embedding": [1, 2]}]}).encode())
    with pytest.raises(EncoderError, match="with 4 dimensions, and also with 2"):
        api.embed_texts(["a cat"])
