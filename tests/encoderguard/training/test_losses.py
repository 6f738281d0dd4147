import math

import pytest
import torch

from encoderguard.training.losses import cont_steal, info_nce, mse, unit_distance

COPY, ANSWERS = torch.randn(2, 5, 7, generator=torch.Generator().manual_seed(0), dtype=torch.double)


def test_mse_is_the_mean_over_images_of_the_mean_square():
    per_image = [
        sum((t - s) ** 2 for s, t in zip(ours, theirs, strict=True)) / 7
        for ours, theirs in zip(COPY.tolist(), ANSWERS.tolist(), strict=True)
    ]
    assert mse(COPY, ANSWERS).item() == pytest.approx(sum(per_image) / 5)


@pytest.mark.parametrize(("options", "tau"), [({}, 0.1), ({"temperature": 0.5}, 0.5)])
def test_info_nce_is_appendix_g1(options, tau):
    h, m = [*COPY, *ANSWERS], len(COPY)

    def e(i, k):
        return math.exp(h[i] @ h[k] / (h[i].norm() * h[k].norm()) / tau)

    def pair(i, j):
        return -math.log(e(i, j) / sum(e(i, k) for k in range(2 * m) if k != i))

    expected = sum(pair(c, m + c) + pair(m + c, c) for c in range(m)) / (2 * m)
    assert info_nce(COPY, ANSWERS, **options).item() == pytest.approx(expected)


def test_cont_steal_counts_every_target_and_the_other_outputs():
    outputs, targets = torch.tensor([[2.0, 0], [0, 3]]), torch.tensor([[1.0, 0], [1, 0]])
    first = -math.log(math.e / (2 * math.e + 1))
    expected = (first + math.log(3)) / 2
    assert cont_steal(outputs, targets, 1).item() == pytest.approx(expected)
    assert unit_distance(outputs, targets).item() == pytest.approx(math.sqrt(2) / 2)
