"""The generator that both data-free thieves train."""

import math

import torch
from torch import Tensor, nn

_LATENT = 64
_WIDEST = 16
_CHROMA = 0.25


class ImageGenerator(nn.Module):
    """Its canvases are N×3×H×W logits, whose sigmoid is an image."""

    def __init__(self, size: int) -> None:
        super().__init__()
        side = min(_WIDEST, math.ceil(size / 4))
        self.layers = nn.Sequential(
            nn.Linear(_LATENT, 32 * side**2),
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
        device = next(self.parameters()).device
        canvases = self.layers(torch.randn(count, _LATENT, generator=generator).to(device))
        # Like photographs, they are mostly light and shade, and differ in exposure and contrast.
        grey = canvases.mean(dim=1, keepdim=True)
        exposure = 0.5 * torch.randn(count, 1, 1, 1, generator=generator).to(device)
        contrast = 0.7 * (2 * torch.rand(count, 1, 1, 1, generator=generator)).exp().to(device)
        painted: Tensor = contrast * (3**0.5 * grey + _CHROMA * (canvases - grey) + exposure)
        return painted


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    """One step for its own weights. No gradient reaches the other networks in the loss."""
    optimiser.zero_grad()
    loss.backward(inputs=optimiser.param_groups[0]["params"])
    optimiser.step()


def adam(network: nn.Module, rate: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), rate, (0.5, 0.999), fused=True)
