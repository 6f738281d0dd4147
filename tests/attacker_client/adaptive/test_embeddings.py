import numpy as np
import pytest

from attacker_client.adaptive import embeddings
from encoderguard.similarity.alignment import linear_cka

RANDOM = np.random.default_rng(0)
CLEAN = (RANDOM.normal(size=(600, 100)) * np.geomspace(3, 0.3, 100) + 5).astype(np.float32)


def test_large_terms_in_spare_directions_are_dropped_or_whitened_away():
    defended = np.hstack([CLEAN, 100 * RANDOM.normal(size=(600, 4))]).astype(np.float32)
    assert linear_cka(CLEAN, defended) < 0.1
    assert linear_cka(CLEAN, embeddings.filter_directions(defended, 4, None)) > 0.99
    white = embeddings.whiten(embeddings.filter_directions(defended, 0, 20))
    assert np.linalg.eigvalsh(np.cov(white.T, bias=True))[-21:] == pytest.approx(
        [0] + [1] * 20, abs=1e-3
    )


def test_answers_after_the_noise_began_are_discarded():
    answers = CLEAN + 10 * RANDOM.normal(size=CLEAN.shape) * (np.arange(600) >= 400)[:, None]
    kept = embeddings.resemble_first_answers(answers)
    assert kept[:400].mean() > 0.9
    assert not kept[400:].any()
