"""Images as people send them."""

import base64
from urllib.parse import quote

import numpy as np
import pytest
from PIL import Image

from encoderguard import load_images
from encoderguard.embeddings import row_cosines
from tests.harness.samples import encode, write_files
from tests.harness.service import as_base64

PICTURE = Image.fromarray(load_images("sample[:1]")[0]).resize((90, 61))
FILE = encode(PICTURE)
TEXT = base64.b64encode(FILE).decode()
WRAPPED = base64.encodebytes(FILE).decode()


@pytest.fixture
def embed(serving):
    http = serving().customer("acme")

    def send(inputs):
        response = http.post("/v1/embeddings", json={"input": inputs})
        assert response.is_success, response.text
        return np.array([item["embedding"] for item in response.json()["data"]])

    return send


def test_every_format_under_a_wrong_name_gives_what_it_gives_as_data(embed, encoder, tmp_path):
    kinds = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF"]
    files = {f"{number}.JPG": encode(PICTURE, kind) for number, kind in enumerate(kinds)}
    files["8"] = encode(PICTURE, "TIFF", big_tiff=True)
    as_data = encoder.embed(load_images(write_files(tmp_path / "photos", files)))
    assert row_cosines(as_data, encoder.embed([np.asarray(PICTURE)])).min() > 0.995
    texts = [base64.b64encode(content).decode() for content in files.values()]
    for prefix in ("", "data:image/jpeg;base64,", "data:application/octet-stream;base64,"):
        np.testing.assert_allclose(embed([prefix + text for text in texts]), as_data, atol=1e-4)


def test_base64_is_read_as_any_common_tool_writes_it(embed):
    spellings = [
        TEXT,
        WRAPPED,
        WRAPPED.replace("\n", "\r\n"),
        WRAPPED.replace("\n", " "),
        base64.urlsafe_b64encode(FILE).decode().rstrip("="),
        f"\ufeff{TEXT}\r\n",
        str(TEXT.encode()),
        f"-----BEGIN CERTIFICATE-----\r\n{WRAPPED}-----END CERTIFICATE-----\r\n",
        "".join(base64.b64encode(FILE[n : n + 100]).decode() for n in range(0, len(FILE), 100)),
        f"data:image/png;base64,{quote(WRAPPED, safe='')}",
        f"data:image/png;base64,{TEXT.encode()}",
        f"DATA:image/png;name=a.png;charset=utf-8;BASE64, {TEXT}",
    ]
    rows = embed(spellings)
    np.testing.assert_allclose(rows, rows[[0] * len(rows)], atol=1e-4)


def test_one_pixel_extreme_shapes_and_fifty_megapixels_are_embedded(embed):
    sizes = [(28, 28), (1, 1), (1, 100_000), (100_000, 1), (3, 5000)]
    inputs = [as_base64(Image.new("L", size, 90)) for size in sizes]
    rows = embed([*inputs, as_base64(Image.new("L", (8660, 5774), 90), "JPEG", quality=100)])
    np.testing.assert_allclose(rows, rows[[0] * len(rows)], atol=1e-4)
