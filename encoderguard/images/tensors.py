"""Between stored pixels and the tensors that networks and augmentations take."""

import numpy as np
import torch
from torch import Tensor

from encoderguard.arrays import Pixels


def to_tensor(pixels: Pixels, device: torch.device) -> Tensor:
    """uint8 N×H×W×3 to float N×3×H×W in [0, 1], channels-last in memory."""
    writable = np.require(pixels, requirements=["C", "W", "E"])
    return torch.from_numpy(writable).to(device).permute(0, 3, 1, 2).float().div_(255)


def to_pixels(images: Tensor) -> Pixels:
    return images.mul(255).round_().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
