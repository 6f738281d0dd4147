"""`load_marker`, against the marks of a real service."""

import base64
import io
import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from encoderguard import EmbeddingsClient, EncoderGuardError, load_encoder, load_images, load_marker
from encoderguard.embeddings import unit_rows
from encoderguard.images.decoder import decode_image
from service.ledger import open_ledger
from tests.harness.arbitration import FIXTURES
from tests.harness.marks import mark_for, sample_of, write_registration
from tests.harness.samples import encode, photos, pixels_of, write_files
from tests.harness.service import service_in_thread
from tests.test_manual import examples

IMAGES = load_images("sample[:300]")


@pytest.fixture(scope="module")
def encoder(bundle):
    return load_encoder(bundle)


@pytest.fixture(scope="module")
def mark(encoder):
    return mark_for(encoder, sample_of(encoder, "sample[:300]"), slots=100_000)


@pytest.fixture(scope="module")
def marker(mark, tmp_path_factory):
    return load_marker(str(write_registration(mark, tmp_path_factory.mktemp("owner"))))


@pytest.fixture(scope="module")
def imageless_mark(encoder):
    return mark_for(encoder, sample_of(encoder, "sample[:300]"), embedding_only=True)


@pytest.fixture(scope="module")
def imageless(imageless_mark, tmp_path_factory):
    return load_marker(write_registration(imageless_mark, tmp_path_factory.mktemp("owner")))


@pytest.fixture(scope="module")
def clean(encoder):
    return encoder.embed(IMAGES)


def files_in_every_mode():
    picture = photos([(70, 45)])[0]
    translucent = picture.copy()
    translucent.putalpha(picture.getchannel("G"))
    files = [encode(picture.convert(mode)) for mode in ("1", "L", "P")]
    files += [encode(translucent), encode(translucent.convert("LA"))]
    files += [encode(picture.convert("P"), "GIF", transparency=0)]
    files += [encode(picture.convert("CMYK"), "JPEG"), encode(picture, "JPEG", exif=b"Exif\0\0MM")]
    files += [encode(np.asarray(picture)[..., 0].astype(np.uint16) * 257)]
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        files += [encode(picture, kind, exif=exif) for kind in ("JPEG", "TIFF")]
    return files


def test_the_marks_are_the_services_for_images_in_any_form(marker, mark, encoder, tmp_path):
    files = files_in_every_mode()
    with (
        service_in_thread(encoder, open_ledger(tmp_path), mark=mark) as service,
        service.customer("acme") as http,
    ):
        body = {"input": [base64.b64encode(file).decode() for file in files]}
        sold = [each["embedding"] for each in http.post("/v1/embeddings", json=body).json()["data"]]
        slot = service.ledger.account("acme").slot
    arrays = [decode_image(file, "the file") for file in files]
    clean = encoder.embed(arrays)
    tolerance = np.abs(sold - clean).mean() / 100
    for images in (files, arrays, [Image.open(io.BytesIO(file)) for file in files]):
        np.testing.assert_allclose(marker.mark(clean, slot, images=images), sold, atol=tolerance)


def test_the_manuals_examples_name_the_customer_of_a_traced_slot(
    mark, clean, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_registration(mark, tmp_path)
    marking, _, assigning, naming = examples("docs/library.md", "python")
    names = {"embeddings": clean, "images": IMAGES}
    exec(marking + assigning, names)
    assert names["marked"].shape == clean.shape
    slots = [names["slot_of"](customer) for customer in ("acme", "other", "acme")]
    assert slots[0] == slots[2] != slots[1]
    verdict = json.loads((FIXTURES / "registration-3/verdict.json").read_text())
    verdict["traced"][0]["slot"] = slots[1]
    write_files(tmp_path, {"case/verdict.json": json.dumps(verdict).encode()})
    exec(naming, names)
    names["database"].close()
    assert capsys.readouterr().out.split()[:2] == [str(slots[1]), "other"]


def test_the_manuals_example_marks_a_stored_index(imageless, clean, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("index.npy", clean)
    exec(examples("docs/library.md", "python")[1], {"marker": imageless})
    np.testing.assert_allclose(np.load("marked.npy"), imageless.mark(clean, 7), atol=1e-5)


def test_a_released_registration_loads():
    path = FIXTURES / "registration-3/registration.json"
    stored, marker = json.loads(path.read_text()), load_marker(path)
    assert marker.registration == stored["id"]
    assert marker.slots == stored["mark"]["slots"]


def test_ordinary_inputs_give_the_same_marks_and_are_left_unchanged(marker, clean):
    clean = clean.astype(np.float16).astype(np.float32)
    before, pixels = clean.copy(), pixels_of(IMAGES)
    expected = marker.mark(clean, slot=7, images=IMAGES)
    for embeddings, images in [
        (clean.tolist(), list(pixels)),
        (clean.astype(np.float16), pixels[..., 0]),
        (np.asfortranarray(clean, np.float64), tuple(pixels[..., :1])),
        (clean, torch.from_numpy(pixels)),
    ]:
        marked = marker.mark(embeddings, np.int64(7), images=images)
        assert marked.dtype == np.float32
        np.testing.assert_array_equal(marked, expected)
    np.testing.assert_array_equal(clean, before)
    last = marker.mark(clean[-1:], 7, images=[IMAGES[299]])
    np.testing.assert_allclose(last, expected[-1:], atol=1e-5)
    assert marker.mark([], 7, images=[]).shape == (0, marker.dimension)


def test_an_embedding_only_mark_is_the_services_and_needs_no_image(
    marker, imageless, imageless_mark, encoder, clean, tmp_path
):
    assert marker.needs_images
    assert not imageless.needs_images
    with (
        service_in_thread(encoder, open_ledger(tmp_path), mark=imageless_mark) as service,
        EmbeddingsClient(service.url, service.ledger.create("acme", slot=7)) as client,
    ):
        sold = client.embed(pixels_of(IMAGES)[:8])
    tolerance = np.abs(sold - clean[:8]).mean() / 100
    for images in (None, IMAGES.select(slice(8))):
        np.testing.assert_allclose(
            imageless.mark(clean[:8], 7, images=images), sold, atol=tolerance
        )


def test_many_stored_vectors_take_little_memory_beside_the_result(imageless, clean, tmp_path):
    few = clean.astype(np.float16)
    np.save(tmp_path / "index.npy", np.tile(few, (300, 1)))
    stored = np.load(tmp_path / "index.npy", mmap_mode="r")
    tracemalloc.start()
    marked = imageless.mark(stored, 7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < marked.nbytes + (16 << 20)
    assert np.abs(marked.reshape(300, *few.shape) - imageless.mark(few, 7)).max() < 1e-4


@pytest.mark.parametrize("unit_length", [False, True])
@pytest.mark.parametrize("kind", ["mark", "imageless_mark"])
def test_a_tensor_gets_the_marks_of_an_array(request, kind, unit_length, clean, tmp_path):
    mark = request.getfixturevalue(kind)
    basis = mark.basis.model_copy(update={"unit_length": unit_length})
    marker = load_marker(write_registration(mark.model_copy(update={"basis": basis}), tmp_path))
    rows = torch.tensor(unit_rows(clean[:20]) if unit_length else clean[:20]).bfloat16().float()
    before, images = rows.numpy().copy(), IMAGES.select(slice(20))
    expected = marker.mark(before, 7, images=images)
    for tensor in (rows, rows.bfloat16(), rows.double().requires_grad_(), rows.T.contiguous().T):
        with torch.autocast("cpu"):
            marked = marker.mark(tensor, 7, images=images)
        assert marked.dtype == torch.float32
        np.testing.assert_allclose(marked.numpy(), expected, atol=1e-5)
    np.testing.assert_array_equal(rows.numpy(), before)
    assert marker.mark(rows[:0], 7, images=[]).shape == (0, marker.dimension)


def test_threads_may_share_a_marker(marker, clean):
    def marked(slot):
        return marker.mark(clean[:2], slot, images=IMAGES.select([0, 1])).tobytes()

    slots = list(range(300))
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(marked, slots))
    assert together == list(map(marked, slots))
    assert len(set(together)) == len(slots)


def test_marking_does_not_import_torch(mark, clean, tmp_path):
    program = f"""
import sys, encoderguard, PIL.Image
marker = encoderguard.load_marker({str(write_registration(mark, tmp_path))!r})
marker.mark({clean[:1].tolist()}, slot=7, images=[PIL.Image.new("L", (640, 480))])
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("slot", [-1, 100_000, 7.0, "7", True, None])
def test_a_slot_that_could_not_be_traced_is_refused(marker, clean, slot):
    with pytest.raises(EncoderGuardError, match="an integer from 0 to 99,999"):
        marker.mark(clean, slot, images=IMAGES)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[0], r"shape \(128,\)"),
        (lambda rows: rows[:, :64], "N×128"),
        (lambda rows: rows[:2], "2 embeddings and 300 images"),
        (lambda rows: rows.astype(np.int8), "quantise afterwards"),
        (lambda rows: np.vstack([rows[1:], rows[:1] * np.nan]), r"embeddings\[299\] holds NaN"),
        (lambda rows: rows.astype(float) * 1e300, "infinite"),
        (lambda rows: [[1.0], [1.0, 2.0]], "as N×d floats"),
        (lambda rows: torch.tensor(rows[0]), r"shape \(128,\)"),
        (lambda rows: torch.tensor(rows).long(), "quantise afterwards"),
        (lambda rows: torch.tensor(rows) / 0, r"embeddings\[0\] holds NaN"),
        (lambda rows: torch.tensor(unit_rows(rows)), "Mark them first"),
        (unit_rows, "Mark them first"),
    ],
)
def test_unusable_embeddings_are_refused(marker, clean, change, cause):
    with pytest.raises(EncoderGuardError, match=cause):
        marker.mark(change(clean), 7, images=IMAGES)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (None, "depends on each image's pixels"),
        (Image.new("RGB", (8, 8)), "as a list"),
        (encode(IMAGES[0]), "as a list"),
        ({encode(IMAGES[0])}, "A set has no order"),
        (["photo.jpg"], r"images\[0\] is not an image"),
        ([np.zeros((8, 8, 3), np.float32)], "uint8"),
        ([np.zeros((3, 8, 8), np.uint8)], "H×W×C"),
        ([b"text"], "not an image in one of these formats"),
        ([Image.open(io.BytesIO(encode(IMAGES[0])[:99]))], r"Cannot read images\[0\]"),
    ],
    ids=range(9),
)
def test_unusable_images_are_refused(marker, clean, images, cause):
    with pytest.raises(EncoderGuardError, match=cause):
        marker.mark(clean[:1], 7, images=images)


def test_embeddings_that_were_registered_at_length_one_must_have_it(mark, clean, tmp_path):
    basis = mark.basis.model_copy(update={"unit_length": True})
    marker = load_marker(write_registration(mark.model_copy(update={"basis": basis}), tmp_path))
    with pytest.raises(EncoderGuardError, match="Scale them to length one"):
        marker.mark(clean, 7, images=IMAGES)
    marked = marker.mark(unit_rows(clean).astype(np.float16), 7, images=IMAGES)
    np.testing.assert_allclose(np.linalg.norm(marked, axis=1), 1, atol=1e-5)


def test_a_file_that_cannot_mark_is_refused(mark, tmp_path):
    adapted = write_registration(mark.model_copy(update={"adapter_identity": "ab" * 32}), tmp_path)
    for path, cause in [
        (adapted, "without --emma"),
        (tmp_path / "absent.json", "There is no file"),
        (FIXTURES / "verdict-2/verdict.json", "is not a registration"),
        (FIXTURES / "arbitrator-0001/registration.json", "has no fingerprint"),
    ]:
        with pytest.raises(EncoderGuardError, match=cause):
            load_marker(path)
