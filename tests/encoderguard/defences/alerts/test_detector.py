"""The rules for alerts, on embeddings that are drawn from ten known classes."""

import json

import numpy as np
import pytest
import torch

from attacker_client.data_free.dfms import _draw_shapes
from attacker_client.data_free.maze import Maze
from encoderguard import load_images
from encoderguard.defences.alerts.detector import WINDOW_IMAGES, Detector, Window
from encoderguard.defences.alerts.distribution import RegisteredImages
from encoderguard.defences.alerts.synthetic import pixel_grids
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.sample import Sample
from encoderguard.images.preprocessing import Preprocessing
from encoderguard.images.tensors import to_pixels
from tests.harness.arbitration import FIXTURES
from tests.harness.samples import pixels_of
from tests.harness.thieves import invented

DIMENSION = 160
SPREADS = np.arange(1, DIMENSION + 1) ** -0.3
CENTRES = np.random.default_rng(0).normal(size=(10, DIMENSION)) * 0.35 * SPREADS
EVERY_CLASS = range(10)


@pytest.fixture
def random():
    return np.random.default_rng(1)


def drawn_from(classes, count, random):
    offsets = random.normal(size=(count, DIMENSION)) * SPREADS
    return (3 + CENTRES[random.choice(classes, count)] + offsets).astype(np.float32)


@pytest.fixture(scope="module")
def registered():
    return drawn_from(EVERY_CLASS, 2000, np.random.default_rng(2))


@pytest.fixture(scope="module")
def basis(registered):
    return fit_basis(Sample(registered), Preprocessing.square(28), 0, embedding_only=True)


@pytest.fixture(scope="module")
def clothes():
    return pixels_of(load_images("sample[:2000]"))


def findings_in(embeddings, images, basis):
    detector, window = Detector(embeddings.shape[1], basis), Window()
    queries = detector.describe(embeddings, pixel_grids(images[: len(embeddings)]))
    return [finding for query in queries for finding in detector.add(window, query)]


def kinds_in(embeddings, images, basis):
    return {finding.kind for finding in findings_in(embeddings, images, basis)}


@pytest.mark.parametrize(
    "stretches",
    [[EVERY_CLASS], [[3]], [[1, 2, 7]], [[each] for each in EVERY_CLASS], [EVERY_CLASS, [4]]],
    ids=["broad", "one class", "three classes", "sorted by class", "broad and then narrow"],
)
def test_an_honest_account_shows_nothing(stretches, clothes, basis, random):
    sent = [drawn_from(classes, 2000 // len(stretches), random) for classes in stretches]
    assert kinds_in(np.concatenate(sent), clothes, basis) == set()


def test_a_narrow_account_that_turns_broad_is_a_sweep(clothes, basis, random):
    sent = [drawn_from([3], 600, random), drawn_from(EVERY_CLASS, 500, random)]
    assert kinds_in(np.concatenate(sent), clothes, basis) == {"sudden_sweep"}


def test_foreign_images_need_a_basis_to_be_found(clothes, basis, random):
    sent = drawn_from(EVERY_CLASS, WINDOW_IMAGES, random) + SPREADS.astype(np.float32)
    assert kinds_in(sent, clothes, basis) == {"foreign_images"}
    assert kinds_in(sent, clothes, None) == set()


def test_the_shift_is_a_close_lower_bound_on_the_mahalanobis_distance(registered, basis):
    offset = SPREADS * (np.arange(DIMENSION) < 50)
    exact = offset @ np.linalg.solve(np.cov(registered.T, bias=True), offset)
    shift = RegisteredImages(basis).shift_of(registered.mean(axis=0) + offset, 10**9)
    assert 0.7 * exact < shift.total <= exact


@pytest.mark.parametrize("count", [2, 4, 8])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_versions_of_one_image_are_repeats_in_any_order(count, is_shuffled, clothes, random):
    sent = drawn_from(EVERY_CLASS, WINDOW_IMAGES // count, random).repeat(count, axis=0)
    sent += 0.3 * SPREADS * random.normal(size=sent.shape)
    sent = random.permutation(sent) if is_shuffled else sent
    assert kinds_in(sent, clothes, None) == {"augmented_repeats"}


def test_exact_resends_are_no_repeats_though_their_embeddings_differ(clothes, random):
    sent = drawn_from(EVERY_CLASS, 2 * WINDOW_IMAGES, random).repeat(4, axis=0)
    sent += 0.01 * random.normal(size=sent.shape)
    assert kinds_in(sent, clothes.repeat(4, axis=0), None) == set()


@pytest.mark.parametrize("size", [28, 64])
def test_noise_and_shapes_are_synthetic_without_a_basis(size, random):
    sent = drawn_from(EVERY_CLASS, WINDOW_IMAGES, random)
    (noise,) = findings_in(sent, invented(Maze, WINDOW_IMAGES, size), None)
    shapes = to_pixels(_draw_shapes(WINDOW_IMAGES, size, torch.Generator().manual_seed(0)))
    (drawn,) = findings_in(sent, shapes, None)
    assert noise.kind == drawn.kind == "synthetic_images"
    assert "random noise" in noise.evidence
    assert "flat coloured shapes" in drawn.evidence


def test_synthetic_images_like_the_registered_ones_show_nothing(basis, random):
    sent = drawn_from(EVERY_CLASS, WINDOW_IMAGES, random)
    assert kinds_in(sent, invented(Maze, WINDOW_IMAGES), basis) == set()


def test_a_model_whose_answers_never_differ_shows_nothing(clothes):
    assert kinds_in(np.zeros((WINDOW_IMAGES, 4), np.float32), clothes, None) == set()


@pytest.mark.parametrize(
    "path",
    ["registration-3/registration.json", "mark-3/default.json", "mark-3/embedding-only.json"],
)
def test_every_stored_kind_of_mark_tells_foreign_images(path, clothes, random):
    fields = json.loads((FIXTURES / path).read_bytes())
    basis = Basis.model_validate(fields.get("mark", fields)["basis"])
    components = random.normal(size=(WINDOW_IMAGES, basis.components))
    usual = basis.embedding_mean + components @ np.linalg.pinv(basis.embedding_whitening)
    foreign = usual + 10 * usual.std(axis=0).max() * basis.directions[-1]
    assert kinds_in(usual.astype(np.float32), clothes, basis) == set()
    assert kinds_in(foreign.astype(np.float32), clothes, basis) == {"foreign_images"}
