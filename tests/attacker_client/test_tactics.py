"""What the thieves do to their answers, and what they minimise."""

import math

import numpy as np
import pytest
import torch

from attacker_client.adaptive import embeddings
from attacker_client.attacks.targets import condense, from_neighbours
from encoderguard.evaluation import linear_probe
from encoderguard.similarity.alignment import linear_cka
from encoderguard.training import losses

RANDOM = np.random.default_rng(0)
CLEAN = (RANDOM.normal(size=(600, 100)) * np.geomspace(3, 0.3, 100) + 5).astype(np.float32)


def test_large_terms_in_spare_directions_are_dropped_or_whitened_away():
    defended = np.hstack([CLEAN, 100 * RANDOM.normal(size=(600, 4))]).astype(np.float32)
    assert linear_cka(CLEAN, defended) < 0.1
    assert linear_cka(CLEAN, embeddings.within_directions(defended, 4, None)) > 0.99
    white = embeddings.whitened(embeddings.within_directions(defended, 0, 20))
    assert np.linalg.eigvalsh(np.cov(white.T, bias=True))[-21:] == pytest.approx(
        [0] + [1] * 20, abs=1e-3
    )


def test_answers_after_the_noise_began_are_discarded():
    answers = CLEAN + 10 * RANDOM.normal(size=CLEAN.shape) * (np.arange(600) >= 400)[:, None]
    kept = embeddings.like_the_first(answers)
    assert (kept[:400].mean() > 0.9, kept[400:].any()) == (True, False)


def test_the_default_attack_ignores_a_constant_and_a_scale():
    targets = condense(CLEAN)
    assert (targets.shape, np.square(targets).mean()) == ((600, 64), pytest.approx(1))
    assert linear_cka(targets, condense(3 * CLEAN + 500)) > 0.999


def test_cont_steal_counts_every_target_and_the_other_outputs():
    outputs, targets = torch.tensor([[2.0, 0], [0, 3]]), torch.tensor([[1.0, 0], [1, 0]])
    first = -math.log(math.e / (2 * math.e + 1))
    expected = (first + math.log(3)) / 2
    assert losses.cont_steal(outputs, targets, 1).item() == pytest.approx(expected)
    assert losses.unit_distance(outputs, targets).item() == pytest.approx(math.sqrt(2) / 2)


@pytest.mark.parametrize("count", [2, 300, 1200])
def test_the_neighbour_graph_keeps_clusters_apart_and_ignores_lengths(count):
    classes = np.arange(count) % 3
    answers = (RANDOM.normal(size=(count, 8)) + 4 * np.eye(8)[classes]).astype(np.float32)
    targets = from_neighbours(answers)
    assert np.isfinite(targets).all()
    if count > 2:
        assert linear_probe(targets[::2], classes[::2], targets[1::2], classes[1::2]) > 90
        stretched = from_neighbours(answers * RANDOM.choice([1, 64], (count, 1)))
        assert linear_cka(targets, stretched) > 0.99
