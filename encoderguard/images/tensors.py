"""Converting between uint8 pixels and the tensors that networks and augmentations take."""

import numpy as np
import torch
from torch import Tensor

from encoderguard.arrays import Pixels


def to_tensor(pixels: Pixels, device: torch.device) -> Tensor:
    """Turn uint8 N×H×W×3 pixels into a float N×3×H×W tensor in [0, 1], laid out channels-last."""
    writable = np.require(pixels, requirements=["C", "W", "E"])
    return torch.from_numpy(writable).to(device).permute(0, 3, 1, 2).float().div_(255)


def to_pixels(images: Tensor) -> Pixels:
    """Turn a float N×3×H×W tensor in [0, 1] into uint8 N×H×W×3 pixels."""
    return images.mul(255).round_().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
