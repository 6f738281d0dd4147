"""The pretend GPU fails where CUDA does. On a real GPU, these tests check that claim."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

MISTAKES = {
    "two devices": lambda rows: rows + torch.ones(2, 2),
    "two devices in a list": lambda rows: torch.cat([rows, torch.ones(2, 2)]),
    "a layer on the CPU": lambda rows: nn.Linear(2, 2)(rows),
    "an index on the GPU": lambda rows: torch.ones(2, 2)[rows.argmax(dim=1)],
    "numpy": lambda rows: rows.T[0].numpy(),
    "asarray": lambda rows: np.asarray(rows * 2),
    "a copy": lambda rows: copy.deepcopy(rows).numpy(),
    "a generator": lambda rows: torch.rand(2, device=rows.device, generator=torch.Generator()),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_about_devices_fails_in_any_thread(gpu, mistake):
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises((RuntimeError, TypeError), match=r"device|cuda"),
    ):
        pool.submit(MISTAKES[mistake], torch.ones(2, 2).to(gpu)).result()


def test_the_fused_optimiser_refuses_a_gradient_in_another_layout(gpu):
    weight = nn.Parameter(torch.ones(2, 3, device=gpu))
    weight.grad = torch.ones(3, 2, device=gpu).T
    with pytest.raises(RuntimeError, match="layout"):
        torch.optim.AdamW([weight], fused=True).step()


def test_gradients_are_on_the_device_of_their_weights(gpu):
    layer = nn.Linear(2, 2).to(gpu)
    layer(torch.ones(3, 2, device=gpu)).sum().backward()
    assert str(layer.weight.grad.device) == gpu


def test_moving_a_tensor_leaves_the_original_where_it_was(gpu):
    original = torch.zeros(2)
    original.to(gpu).add_(1)
    assert original.numpy().tolist() == [0, 0]
