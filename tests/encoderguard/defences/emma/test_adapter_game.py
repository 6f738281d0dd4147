import pytest
import torch

from encoderguard.defences.emma.adapter_game import explained_variance


def test_a_leak_ignores_rotations_of_the_copy_but_not_lost_information():
    features = torch.randn(500, 6, generator=torch.Generator().manual_seed(0))
    rotation = torch.linalg.qr(torch.randn(6, 6, generator=torch.Generator().manual_seed(1)))[0]
    whole = explained_variance(features, features).item()
    rotated = explained_variance(7 * features @ rotation + 1, features).item()
    half = explained_variance(features[:, :3], features).item()
    assert rotated == pytest.approx(whole, abs=0.01)
    assert half == pytest.approx(whole / 2, abs=0.03)
