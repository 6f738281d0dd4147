"""MAZE (Kariyappa et al., 2021): a generator seeks images on which the copy is wrong."""

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from attacker_client.data_free.generator import ImageGenerator, gradient_step, new_optimiser
from attacker_client.data_free.loop import Inventor
from encoderguard.encoders.torch_encoder import move_to_device
from encoderguard.training.objectives import Copy

_LEARNING_RATE = 0.01
_STEP_SIZE = 1
_CLASS_SHARE_DECAY = 0.9


class Maze(Inventor):
    """The inventor of MAZE, which estimates its generator's gradient by finite differences.

    The service gives no gradient, so each image is sent twice, a small step apart.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._image_generator, self._size = move_to_device(ImageGenerator(size), device), size
        self._optimiser = new_optimiser(self._image_generator, _LEARNING_RATE)
        self._class_shares: Tensor | None = None

    @override
    def propose(self, pairs: int, generator: torch.Generator) -> Tensor:
        self._pixel_logits: Tensor = self._image_generator(pairs, generator)
        # The step is drawn at a low resolution. There are fewer such directions, so each says more
        # of the gradient, and they survive rounding to pixel values.
        side, device = max(2, self._size // 3), self._pixel_logits.device
        coarse = torch.randn(pairs, 3, side, side, generator=generator).to(device)
        self._directions = functional.interpolate(coarse, self._size, mode="bilinear")
        moved = self._pixel_logits + _STEP_SIZE * self._directions
        return torch.cat([self._pixel_logits, moved]).detach().sigmoid()

    @override
    def learn(self, images: Tensor, answers: Tensor, copy: Copy) -> None:
        with torch.no_grad():
            log_probabilities = copy(images).log_softmax(dim=1)
        latest = answers.mean(dim=0)
        earlier = latest if self._class_shares is None else self._class_shares
        self._class_shares = latest.lerp(earlier, _CLASS_SHARE_DECAY)
        disagreement = functional.kl_div(log_probabilities, answers, reduction="none").sum(dim=1)
        # The paper has no reward for rare classes. Without it, a small budget goes on a few.
        rarity = -answers @ self._class_shares.clamp(min=1e-6).log()
        before_step, after_step = (disagreement + rarity).chunk(2)
        slopes = ((after_step - before_step) / _STEP_SIZE)[:, None, None, None] * self._directions
        gradient_step(self._optimiser, -(self._pixel_logits * slopes).sum() / len(slopes))
