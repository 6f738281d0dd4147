"""The surrogate's virtual step, and the training loop around it."""

import numpy as np
import pytest
import torch
from torch import nn

from encoderguard import Schedule, load_images
from encoderguard.defences.emma.adapter_game import explained_variance
from encoderguard.defences.emma.adapter_network import AdapterNetwork
from encoderguard.defences.emma.bilevel import Game, Surrogate, train_alternately
from encoderguard.encoders.architectures import new_spec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.images.tensors import to_tensor
from encoderguard.progress import silent
from encoderguard.training import losses, objectives
from encoderguard.training.distillation import blank_copy
from encoderguard.training.loop import TrainingRun

CPU = torch.device("cpu")
IMAGES = load_images("sample[:64]")
SPEC = new_spec("tiny", IMAGES, 16)
PIXELS = np.array(SPEC.preprocessing.prepare_all(IMAGES))
CLEAN = np.random.default_rng(0).normal(size=(64, 6)).astype(np.float32)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def smoothed(network):
    """A finite difference that crosses the corner of a ReLU is not a slope."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.ReLU):
            network.set_submodule(name, nn.SiLU())
    return network


@pytest.mark.parametrize("objective", [objectives.cont_steal, objectives.regression])
def test_the_gradient_through_the_virtual_step_agrees_with_finite_differences(objective):
    copy = blank_copy(SPEC, CLEAN, 0, CPU)
    smoothed(copy.network).double()
    surrogate = Surrogate(copy, objective, "backbone")
    adapter = smoothed(AdapterNetwork(CLEAN, False)).double()
    images, clean = to_tensor(PIXELS, CPU).double(), torch.from_numpy(CLEAN).double()
    for step in range(3):
        surrogate.step(images[:32], clean[:32], seeded(step))
    with torch.no_grad():
        adapter.output.weight.normal_(0, 0.05, generator=seeded())

    def leak():
        stepped = surrogate.after_virtual_step(images[:32], adapter(clean[:32]), seeded())
        return explained_variance(stepped(images[32:]), clean[32:])

    leak().backward()
    for weight in adapter.parameters():
        direction = torch.randn(weight.shape, generator=seeded(1), dtype=torch.float64)
        ends = []
        for step in (1e-7, -2e-7, 1e-7):
            weight.data += step * direction
            ends.append(leak().item())
        slope = (weight.grad * direction).sum().item()
        assert abs(slope) > 1e-6
        assert slope == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4)


def test_the_defender_learns_to_keep_from_the_thief_what_it_is_judged_on():
    """The answers are a weighted brightness, and the leak is how well the thief then knows it."""
    brightness = torch.from_numpy(PIXELS.mean(axis=(1, 2, 3))[:, None]).float()
    brightness = (brightness - brightness.mean()) / brightness.std()
    images = to_tensor(PIXELS, CPU)

    def weight_after(sign):
        defender = nn.Linear(1, 1, bias=False)
        nn.init.ones_(defender.weight)
        thief = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1))
        for weight in thief.parameters():
            nn.init.zeros_(weight)
        copy = TorchEncoder(SPEC, thief, name="The thief", device=CPU)
        game = Game(
            defender,
            answers=lambda batch, _: defender(brightness[batch]),
            harm=lambda *_: torch.zeros(()),
            leak=lambda _: lambda stepped: sign * (stepped(images) * brightness).mean(),
        )
        surrogate = Surrogate(copy, objectives.on_plain_images(losses.mse))
        schedule = Schedule(10, 16, learning_rate=0.03, weight_decay=0)
        training = TrainingRun(schedule, seed=0, progress=silent)
        train_alternately(game, surrogate, PIXELS, training, warm_up_epochs=1)
        return defender.weight.item()

    assert weight_after(1) < 0.7 < 1.3 < weight_after(-1)
