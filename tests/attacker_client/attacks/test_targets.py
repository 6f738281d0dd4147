import numpy as np
import pytest

from attacker_client.attacks.targets import neighbour_targets, principal_targets
from encoderguard.evaluation import probe_accuracy
from encoderguard.similarity.alignment import linear_cka

RANDOM = np.random.default_rng(0)
CLEAN = (RANDOM.normal(size=(600, 100)) * np.geomspace(3, 0.3, 100) + 5).astype(np.float32)


def test_the_default_attack_ignores_a_constant_and_a_scale():
    targets = principal_targets(CLEAN)
    assert targets.shape == (600, 64)
    assert np.square(targets).mean() == pytest.approx(1)
    assert linear_cka(targets, principal_targets(3 * CLEAN + 500)) > 0.999


@pytest.mark.parametrize("count", [2, 300, 1200])
def test_the_neighbour_graph_keeps_clusters_apart_and_ignores_lengths(count):
    classes = np.arange(count) % 3
    answers = (RANDOM.normal(size=(count, 8)) + 4 * np.eye(8)[classes]).astype(np.float32)
    targets = neighbour_targets(answers)
    assert np.isfinite(targets).all()
    if count > 2:
        assert probe_accuracy(targets[::2], classes[::2], targets[1::2], classes[1::2]) > 90
        stretched = neighbour_targets(answers * RANDOM.choice([1, 64], (count, 1)))
        assert linear_cka(targets, stretched) > 0.99
