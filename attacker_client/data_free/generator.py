"""The image generator that both data-free attacks train, and how they train it."""

import math

import torch
from torch import Tensor, nn

_LATENT_SIZE = 64
_MAX_FIRST_SIDE = 16
_COLOUR_WEIGHT = 0.25


class ImageGenerator(nn.Module):
    """A small network that turns random noise into images of `size`×`size` pixels."""

    def __init__(self, size: int) -> None:
        super().__init__()
        side = min(_MAX_FIRST_SIDE, math.ceil(size / 4))
        self.layers = nn.Sequential(
            nn.Linear(_LATENT_SIZE, 32 * side**2),
            nn.Unflatten(1, (32, side, side)),
            nn.BatchNorm2d(32),
            nn.LeakyReLU(0.2),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.Upsample(scale_factor=2),
            nn.BatchNorm2d(16),
            nn.LeakyReLU(0.2),
            nn.Conv2d(16, 3, 3, padding=1),
            nn.BatchNorm2d(3),
            nn.Upsample(size, mode="bilinear"),
        )

    def forward(self, count: int, generator: torch.Generator) -> Tensor:
        """Return `count` new images as N×3×H×W logits, whose sigmoids are the pixel values."""
        device = next(self.parameters()).device
        raw = self.layers(torch.randn(count, _LATENT_SIZE, generator=generator).to(device))
        # Like photographs, the images are mostly grey, and differ in exposure and contrast.
        grey = raw.mean(dim=1, keepdim=True)
        exposure = 0.5 * torch.randn(count, 1, 1, 1, generator=generator).to(device)
        contrast = 0.7 * (2 * torch.rand(count, 1, 1, 1, generator=generator)).exp().to(device)
        logits: Tensor = contrast * (3**0.5 * grey + _COLOUR_WEIGHT * (raw - grey) + exposure)
        return logits


def gradient_step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """Take a step on the optimiser's own weights. No other network in the loss gets a gradient."""
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


def new_optimiser(network: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """Return Adam for the network, with the low momentum that is usual for GANs."""
    return torch.optim.Adam(network.parameters(), learning_rate, (0.5, 0.999), fused=True)
