"""What may follow a backbone."""

from collections.abc import Sequence

from torch import Tensor, nn

from encoderguard.encoders.spec import HeadLayer

_NORMS = {"batch_norm": nn.BatchNorm1d, "layer_norm": nn.LayerNorm}
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "silu": nn.SiLU, "tanh": nn.Tanh}


class UnitLength(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.normalize(rows, dim=1)


def build_head(layers: Sequence[HeadLayer], width: int) -> nn.Module:
    head = nn.Sequential()
    for layer in layers:
        if layer.kind == "linear":
            head.append(nn.Linear(width, layer.width))
            width = layer.width
        elif layer.kind in _NORMS:
            head.append(_NORMS[layer.kind](width))
        else:
            head.append(_ACTIVATIONS[layer.kind]())
    return head
