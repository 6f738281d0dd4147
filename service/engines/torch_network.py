"""PyTorch as the engine: for CUDA, and wherever ONNX Runtime cannot be."""

import copy

import numpy as np
import torch

from encoderguard.arrays import Floats, Pixels
from encoderguard.encoders.encoder import normalise
from encoderguard.encoders.torch_encoder import TorchEncoder


class TorchNetwork:
    def __init__(self, encoder: TorchEncoder, *, half: bool = False) -> None:
        self._layers = copy.deepcopy(encoder.network).half() if half else encoder.network
        self._type = torch.float16 if half else torch.float32
        self._device = encoder.device
        self._preprocessing = encoder.spec.preprocessing

    def __call__(self, pixels: Pixels) -> Floats:
        # Bytes cross to a GPU, and not floats. From pinned memory the copy does not block.
        staged = torch.empty(
            pixels.shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda"
        )
        np.copyto(staged.numpy(), pixels)
        with torch.inference_mode():
            images = staged.to(self._device, non_blocking=True).permute(0, 3, 1, 2).float()
            inputs = normalise(images.div_(255), self._preprocessing).to(self._type)
            embeddings: Floats = self._layers(inputs).float().cpu().numpy()
        return embeddings
