"""Small stand-ins for what training scripts save, and the user's own code for their embeddings."""

import numpy as np
import torch
from torch import nn
from torchvision import models, transforms

from tests.harness.samples import encode, photos, write_files

PHOTOS = photos([(97, 64), (70, 133), (80, 80)])
IMAGENET = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


def randomised(module):
    """Fresh layers have unit scales and zero shifts, which would hide a misplaced weight."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and (tensor.ndim == 1 or "token" in name or "pos" in name):
            tensor += 0.3 * torch.rand(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor += torch.randn(tensor.shape, generator=generator)
    return module.eval()


def resnet(stem_padding=None):
    network = models.resnet18()
    network.fc = nn.Identity()
    if stem_padding is not None:
        network.conv1 = nn.Conv2d(3, 64, 3, padding=stem_padding, bias=False)
        network.maxpool = nn.Identity()
    return randomised(network)


def projector(width, hidden=24, out=12):
    layers = [nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.GELU()]
    return randomised(nn.Sequential(*layers, nn.Linear(hidden, out)))


def under(**modules):
    """A state dict of several modules. `__` in a keyword is a dot."""
    return {
        f"{prefix.replace('__', '.')}.{key}": tensor
        for prefix, module in modules.items()
        for key, tensor in (module if isinstance(module, dict) else module.state_dict()).items()
    }


def own_embeddings(forward, size, resize=None, normalise=IMAGENET, interpolation="bicubic"):
    scale = transforms.Resize(resize or size, transforms.InterpolationMode(interpolation))
    steps = transforms.Compose(
        [scale, transforms.CenterCrop(size), transforms.ToTensor(), normalise]
    )
    with torch.no_grad():
        return forward(torch.stack([steps(photo) for photo in PHOTOS])).numpy()


def checking(folder, embeddings):
    """The flags that check an import against these embeddings of `PHOTOS`."""
    files = {f"{number}.png": encode(photo) for number, photo in enumerate(PHOTOS)}
    np.save(folder / "expected.npy", embeddings)
    return ["--check", write_files(folder / "photos", files), "--expect", folder / "expected.npy"]
