import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

from encoderguard import EncoderGuardError, compare
from encoderguard.similarity.distances import row_distances

A, NOISE = np.random.default_rng(0).normal(size=(2, 300, 16))
B = A + NOISE


@given(st.integers(0, 1000), st.integers(2, 64))
def test_theorem_1_ties_the_distance_to_the_cosine(seed, dimension):
    scores = row_distances(*np.random.default_rng(seed).normal(size=(2, 10, dimension)))
    np.testing.assert_allclose(2 * scores["l2"], np.sqrt(2 * (1 - scores["cosine"])), atol=1e-6)


def test_distances_on_a_case_worked_by_hand():
    # Centred and normalised, the rows are (1, 0, -1)/√2 and (0, 1, -1)/√2.
    scores = row_distances(np.array([[7.0, 5, 3]]), np.array([[1.0, 2, 0]]))
    expected = {"cosine": 0.5, "l1": math.sqrt(2), "l2": 0.5, "linf": math.sqrt(0.5)}
    assert {name: values.item() for name, values in scores.items()} == pytest.approx(expected)


def test_the_cosine_is_signed_and_the_score_is_not():
    opposite = compare(A, -A)
    assert opposite.cosine == pytest.approx(-1, abs=1e-6)
    assert opposite.cosine_score == pytest.approx(1, abs=1e-6)
    assert opposite.l2_score == pytest.approx(0, abs=1e-6)


def test_cka_is_the_normalised_hsic_of_the_gram_matrices():
    centring = np.eye(300) - 1 / 300

    def hsic(x, y):
        return np.trace(x @ x.T @ centring @ y @ y.T @ centring)

    assert compare(A, B).cka == pytest.approx(hsic(A, B) / math.sqrt(hsic(A, A) * hsic(B, B)))


def test_procrustes_is_the_cosine_under_the_best_rotation():
    a, b = A - A.mean(axis=0), B - B.mean(axis=0)
    rotated = a @ orthogonal_procrustes(a, b)[0]
    expected = (rotated * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b))
    assert compare(A, B).procrustes == pytest.approx(expected)


@pytest.mark.parametrize(
    "disguised",
    [np.roll(A, 1, axis=1), 3 * A @ ortho_group.rvs(16, random_state=0) + 5],
    ids=["shuffled", "rotated"],
)
def test_a_disguise_hides_only_the_cosine(disguised):
    similarity = compare(A, disguised)
    assert abs(similarity.cosine) < 0.2
    assert similarity.cka == pytest.approx(1, abs=1e-4)
    assert similarity.procrustes == pytest.approx(1, abs=1e-4)
    assert similarity.mutual_information_score == pytest.approx(1, abs=1e-4)


def test_other_dimensions_have_no_cosine_and_say_so():
    similarity = compare(A, np.pad(A, [(0, 0), (0, 4)]))
    assert similarity.cosine is None
    assert similarity.l1 is None
    assert similarity.l2_score is None
    assert "dimensions differ (16 and 20)" in similarity.notes[0]
    assert similarity.cka == pytest.approx(1)
    assert similarity.procrustes == pytest.approx(1)


@pytest.mark.parametrize(
    ("other", "cause"),
    [(A[:9], "9 images and the other 300"), (A * np.nan, "NaN"), (np.ones_like(A), "constant")],
)
def test_unusable_embeddings_are_explained(other, cause):
    with pytest.raises(EncoderGuardError, match=cause):
        compare(A, other)
