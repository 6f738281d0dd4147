import numpy as np
import pytest

from attacker_client.adaptive.cse import suspicious_rows, without_suspicious_directions
from encoderguard.embeddings import unit_rows
from encoderguard.errors import EncoderGuardError

RANDOM = np.random.default_rng(0)
# Twenty tight topics. A backdoor pulls every tenth answer towards one target, as in the paper.
TOPICS = np.repeat(unit_rows(RANDOM.normal(size=(20, 100))), 50, axis=0)
PUBLIC = unit_rows(TOPICS + 0.04 * RANDOM.normal(size=TOPICS.shape))
TARGET = unit_rows(RANDOM.normal(size=100))
IS_MARKED = np.arange(1000) % 10 == 0
ANSWERS = unit_rows(PUBLIC + 0.5 * np.outer(IS_MARKED, TARGET))


def test_the_answers_that_a_backdoor_moved_are_selected():
    selected = suspicious_rows(ANSWERS, PUBLIC, seed=0)
    assert len(selected) == pytest.approx(250, abs=10)
    assert IS_MARKED[selected].sum() > 0.8 * IS_MARKED.sum()


def test_the_backdoors_direction_is_eliminated():
    rest = without_suspicious_directions(ANSWERS, PUBLIC, 3, seed=0)
    assert (rest[IS_MARKED] @ TARGET).mean() < 0.4 * (ANSWERS[IS_MARKED] @ TARGET).mean()
    assert np.linalg.matrix_rank(rest, tol=1e-3) == 97
    np.testing.assert_allclose(np.linalg.norm(rest, axis=1), 1, atol=1e-5)


def test_more_directions_than_suspicious_answers_are_refused():
    with pytest.raises(EncoderGuardError, match="too few for --cse 20"):
        without_suspicious_directions(ANSWERS[:40], PUBLIC[:40], 20, seed=0)
