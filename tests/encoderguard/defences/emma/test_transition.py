from fractions import Fraction
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from encoderguard import EncoderGuardError, ImageSet, load_images
from encoderguard.defences.classifier_cost import ClassifiedImages
from encoderguard.defences.emma.transition import Transition
from encoderguard.defences.emma.transition_game import learn_flows, onto_simplex
from encoderguard.defences.emma.transition_search import scale_flows, tie_matrix
from encoderguard.progress import silent
from encoderguard.training.losses import soft_cross_entropy
from tests.harness.samples import random_images


def eighths(*rows):
    return np.array([[Fraction(value, 8) for value in row] for row in rows])


def test_theorem_1_training_on_changed_answers_is_weighted_learning_with_noisy_labels():
    """Two images, equally likely, and three classes. Each loss −log₂ h is a whole number."""
    true, predicted = eighths((8, 0, 0), (2, 4, 2)), eighths((6, 1, 1), (0, 4, 4))
    matrix, losses = eighths((4, 3, 1), (1, 5, 2), (2, 0, 6)), np.array([[1, 2, 2], [2, 2, 1]])

    def over_noisy_labels(posterior):
        """E[q · L] over every image, true label and label that it is flipped to."""
        q = (posterior @ matrix) / (true @ matrix)
        return sum(
            Fraction(1, 2) * true[x, y] * matrix[y, noisy] * q[x, noisy] * losses[x, noisy]
            for x, y, noisy in product(range(2), range(3), range(3))
        )

    def thiefs_risk(posterior):
        transition = Transition(classifier_identity="any", matrix=matrix.astype(float))
        answers = torch.from_numpy(transition.apply(posterior.astype(float)))
        return float(soft_cross_entropy(torch.from_numpy(-losses * np.log(2)), answers)) / np.log(2)

    # By hand, the answers are (27, 23, 14) / 64 and (12, 20, 32) / 64: (101 + 96) / 128.
    assert over_noisy_labels(predicted) == Fraction(197, 128)
    assert thiefs_risk(predicted) == pytest.approx(197 / 128, abs=1e-12)
    # For a classifier that gives the true posterior q is 1, and it is plain noisy learning.
    assert over_noisy_labels(true) == Fraction(202, 128)
    assert thiefs_risk(true) == pytest.approx(202 / 128, abs=1e-12)


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [
        ([[0.5, 0.6], [0, 1]], "sum to one"),
        ([[1.5, -0.5], [0, 1]], "sum to one"),
        ([[0.5, 0.5]], "square"),
    ],
)
def test_a_stored_matrix_must_be_row_stochastic(tmp_path, matrix, cause):
    fields = {"classifier_identity": "any", "matrix": np.array(matrix)}
    Transition.model_construct(**fields).write(tmp_path / "transition.json")
    with pytest.raises(EncoderGuardError, match=cause):
        Transition.load(tmp_path)


def test_the_projection_is_the_nearest_row_of_probabilities():
    rows = torch.tensor([[0.9, 0.5, -1], [0, 0, -torch.inf], [0.2, 0.3, 0.5]])
    nearest = torch.tensor([[0.7, 0.3, 0], [0.5, 0.5, 0], [0.2, 0.3, 0.5]])
    torch.testing.assert_close(onto_simplex(rows), nearest)


def test_confused_classes_are_tied_and_the_likelier_stays_ahead():
    clean = np.array([[0.6, 0, 0, 0.4], [0, 0.45, 0.55, 0]], np.float32)
    answers = clean @ tie_matrix(clean, 2).astype(np.float32)
    np.testing.assert_allclose(answers, [[0.5, 0, 0, 0.5], [0, 0.5, 0.5, 0]], atol=1e-3)
    assert answers.argmax(axis=1).tolist() == [0, 2]


@given(st.integers(2, 11), st.integers(1, 12), st.sampled_from([0, 0.5, 5, 100]))
def test_any_scaled_matrix_is_row_stochastic_and_within_the_stated_loss(count, ties, max_drop):
    random = np.random.default_rng(count)
    clean = random.dirichlet([0.2] * count, 300).astype(np.float32)
    sample = ClassifiedImages(ImageSet.from_array(random_images(300)), clean, clean.argmax(axis=1))
    scaled = scale_flows(np.roll(np.eye(count), 1, axis=1), sample, max_drop, ties)
    answers = Transition(classifier_identity="any", matrix=scaled.matrix).apply(clean)
    assert sample.cost(answers).drop <= max_drop + 1e-9
    assert scaled.strength > 0.49 or max_drop < 100


@pytest.mark.slow
def test_learning_sends_the_flow_of_each_class_to_a_few_others(classifier):
    images = load_images("sample[3000:3600]")
    flows = learn_flows(images, classifier.classify(images), 0.2, 0, torch.device("cpu"), silent)
    np.testing.assert_allclose(flows.sum(axis=1), 1, atol=1e-5)
    assert flows.min() == 0
    assert flows.trace() == 0
    assert flows.max(axis=1).mean() > 2 / 9  # It starts at 1 / 9.
