"""What a later release must reproduce to read a mark that was served by this one."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from encoderguard import load_images
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.significance import find_mark, trace_slots
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters, thumbnails
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.signs import common_signs, decoy_key, slot_signs
from tests.harness.arbitration import FIXTURES
from tests.harness.marks import KEY, marked

STORED = FIXTURES / "registration-3"
SECOND_BASIS = FIXTURES / "mark-3"
OF_AN_API = FIXTURES / "registration-6"


def test_signs_are_the_documented_bits():
    def stream(purpose):
        return hashlib.shake_256(b"encoderguard fingerprint 1\n" + bytes.fromhex(KEY) + purpose)

    for signs, purpose in (
        (common_signs(KEY, 21), b"common"),
        (slot_signs(KEY, 12, 21), b"slot 12"),
    ):
        bits = "".join(f"{byte:08b}" for byte in stream(purpose).digest(3))
        assert signs.tolist() == [-1 if bit == "1" else 1 for bit in bits[:21]]
    assert decoy_key(KEY, 7) == stream(b"decoy 7").hexdigest(32)


@pytest.mark.parametrize("folder", [STORED, OF_AN_API], ids=lambda path: path.name)
def test_a_stored_registration_gives_the_answers_that_it_gave(folder):
    mark = Mark.of_registration(folder / "registration.json")
    fields = json.loads((folder / "registration.json").read_text())
    assert mark.basis.sha256 == fields["basis_sha256"]
    assert json.loads(mark.to_bytes()) == fields["mark"]
    with np.load(folder / "answers.npz") as stored:
        sample = Sample.of(load_images("sample[:8]"), stored["clean"], mark.basis.preprocessing)
        added = marked(mark, sample, 3) - stored["clean"]
        expected = stored["slot_3"] - stored["clean"]
    assert np.linalg.norm(added - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "sha256"), [("default", "6a55ba88cc5e029c"), ("embedding-only", "958d7d333481cb23")]
)
def test_a_stored_mark_with_the_second_basis_gives_the_answers_that_it_gave(name, sha256):
    mark = Mark.read(SECOND_BASIS / f"{name}.json")
    assert mark.basis.sha256.startswith(sha256)
    assert mark.basis.needs_images == (name == "default")
    with np.load(SECOND_BASIS / "answers.npz") as stored:
        sample = Sample.for_basis(mark.basis, load_images("sample[:8]"), stored["clean"])
        added, expected = marked(mark, sample, 3) - stored["clean"], stored[name] - stored["clean"]
    assert np.linalg.norm(added - expected) < 1e-3 * np.linalg.norm(expected)


def test_curved_features_are_the_documented_formula():
    basis = Mark.read(SECOND_BASIS / "embedding-only.json").basis
    with np.load(SECOND_BASIS / "answers.npz") as stored:
        components, curved = np.split(basis.features(stored["clean"]), [basis.components], axis=1)
    angles = np.einsum("nk,kc->nc", components, basis.frequencies) + basis.phases
    assert curved == pytest.approx(2**0.5 * np.cos(angles), abs=1e-5)


def test_the_first_basis_is_read_with_the_figures_that_the_first_release_gave():
    mark, generator = Mark.of_registration(STORED / "registration.json"), np.random.default_rng(0)
    basis = mark.basis
    spread = 1 / np.linalg.norm(basis.embedding_whitening, axis=0).mean()
    clean = (basis.embedding_mean + spread * generator.normal(size=(300, 24))).astype(np.float32)
    sample = Sample.for_basis(basis, load_images("sample[:300]"), clean)
    suspect = marked(mark, sample, 3) + 0.05 * clean.std() * generator.normal(size=clean.shape)
    names = DetectionSettings.for_basis(basis).readings
    readings = read_suspect(basis, sample, SuspectOutputs("embeddings", suspect), names)
    outcome = find_mark(readings.common, mark.key, 300, 0.01)
    assert {name: each.statistic for name, each in outcome.readings.items()} == pytest.approx(
        {"direct": 6.5835, "geometry": 3.0934, "span": 4.7411, "geometry and span": 5.5399},
        abs=1e-3,
    )
    (traced,), _ = trace_slots(readings.slot, mark.key, mark.slots, 0.01)
    assert (outcome.log10_p, traced.log10_p) == pytest.approx((-8.8098, -6.5044), abs=1e-3)


def test_a_mark_that_cannot_identify_its_api_is_refused():
    mark = Mark.of_registration(OF_AN_API / "registration.json")
    for answers in (None, mark.identifying_answers[:2], mark.identifying_answers[:, 1:]):
        damaged = mark.model_copy(update={"identifying_answers": answers})
        with pytest.raises(EncoderGuardError, match="identifying_answers"):
            Mark.parse(damaged.to_bytes(), "It")


@pytest.mark.parametrize("side", [8, 32, 64, 224])
def test_a_thumbnail_is_the_mean_over_each_area(side):
    images = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), dtype=np.uint8)
    boxed = [Image.fromarray(each).resize((32, 32), Image.Resampling.BOX) for each in images]
    assert 255 * (thumbnails(images) + 0.5) == pytest.approx(np.stack(boxed), abs=1.01)


def test_pixel_statistics_are_the_documented_formula():
    generator = np.random.default_rng(0)
    first = square = generator.uniform(-0.5, 0.5, (32, 32, 3))
    filters, expected = random_filters(generator), []
    for weights, stride in zip(filters, (2, 1, 1), strict=True):
        side, padded = len(square), np.pad(square, ((1, 1), (1, 1), (0, 0)), "edge")
        places = range(0, side, stride)
        patches = [[[*padded[y : y + 3, x : x + 3].ravel(), 1] for x in places] for y in places]
        cell = len(places) // 4
        responses = np.maximum(patches @ weights, 0).reshape(4, cell, 4, cell, 16)
        expected += [*np.sqrt(responses.mean(axis=(1, 3)) + 0.01).ravel()]
        last, square = square, square.reshape(side // 2, 2, side // 2, 2, 3).mean(axis=(1, 3))
    found = pixel_statistics(first[None].astype(np.float32), filters)[0]
    assert found == pytest.approx([*expected, *last.ravel()], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: {"slot_amplitudes": b.common_amplitudes}, "both common and a slot's"),
        (lambda b: {"slot_amplitudes": 0 * b.slot_amplitudes}, "needs common signs and a slot's"),
        (lambda b: {"pixel_mean": b.pixel_mean[1:]}, "pixel_mean must have the shape"),
        (lambda b: {"directions": b.directions[0]}, "must be matrices"),
        (lambda b: {"directions": b.directions * np.nan}, "finite numbers"),
        (lambda b: {"common_amplitudes": 1.0 * ~b.slot_entries}, "along 16 directions"),
        (lambda b: {"format_version": 3}, "Upgrade EncoderGuard"),
        (lambda b: {"filters": None}, "go together"),
        (lambda b: {"phases": b.embedding_mean}, "go together"),
        (lambda b: dict.fromkeys(["filters", "pixel_mean", "pixel_whitening"]), "version 1 has"),
    ],
)
def test_a_basis_that_does_not_fit_together_is_refused(change, cause):
    basis = Mark.of_registration(STORED / "registration.json").basis
    with pytest.raises(EncoderGuardError, match=cause):
        Basis.parse(basis.model_copy(update=change(basis)).to_bytes(), "It")


@pytest.mark.parametrize(
    "array",
    [None, [1], {"shape": [1]}, {"shape": "x", "float32": ""}, {"shape": [1], "float32": 3}],
)
def test_a_damaged_array_is_named(array):
    fields = json.loads((STORED / "registration.json").read_text())["mark"]["basis"]
    with pytest.raises(EncoderGuardError, match="filters"):
        Basis.parse(json.dumps(fields | {"filters": array}).encode(), "It")
