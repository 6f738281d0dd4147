import numpy as np

from attacker_client.adaptive.probabilities import estimate_transition, invert_transition


def test_a_matrix_is_recovered_from_its_answers_alone():
    random = np.random.default_rng(0)
    clean = np.concatenate([random.dirichlet([0.3] * 4, 200), np.eye(4)])
    matrix = 0.001 * np.eye(4) + 0.999 * np.kron(np.eye(2), np.full((2, 2), 0.5))
    answers = (clean @ matrix).astype(np.float32)
    np.testing.assert_allclose(estimate_transition(answers), matrix, atol=1e-6)
    np.testing.assert_allclose(invert_transition(answers), clean, atol=1e-3)
    labels = np.eye(4, dtype=np.float32)[[0, 2, 2]]
    np.testing.assert_allclose(invert_transition(labels), labels, atol=1e-6)
