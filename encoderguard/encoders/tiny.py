"""`tiny`: six convolutions, small enough to train on a CPU in minutes."""

from torch import nn

WIDTH = 128
_CHANNELS = (3, 16, 32, 32, 64, 64, WIDTH)
_STRIDES = (2, 2, 1, 2, 1, 2)


def build_tiny() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in zip(_CHANNELS, _CHANNELS[1:], _STRIDES, strict=False):
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
