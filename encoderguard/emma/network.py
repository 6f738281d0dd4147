"""An adapter while it is trained."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.emma.adapter import Adapter

HIDDEN = 256
_FAINTEST = 0.01  # Of the mean variance.
_OFFSET, _LEAST_OFFSET = 40, 120  # Times the spread of the answers, and of the clean embeddings.


def offset_for(answers: Tensor, clean: Tensor) -> Tensor:
    """A constant so long that every cosine between answers is nearly one."""
    spread, clean_spread = (float(rows.var(dim=0).sum().sqrt()) for rows in (answers, clean))
    length = max(_OFFSET * spread, _LEAST_OFFSET * clean_spread)
    return length * functional.normalize(answers.mean(dim=0), dim=0)


class AdapterNetwork(nn.Module):
    """g(z) = z + MLP(z), which starts as the identity."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, clean: Floats, unit_length: bool) -> None:
        super().__init__()
        variances, axes = principal_axes(clean)
        self.spread = float(np.sqrt(clean.var(axis=0).mean()))
        self.unit_length = unit_length
        # What a thief cannot learn lies in the faint directions, which gradients would overlook.
        whitening = axes / np.sqrt(variances + _FAINTEST * variances.mean())
        self.register_buffer("whitening", torch.from_numpy(whitening).float())
        self.register_buffer("mean", torch.from_numpy(clean.mean(axis=0)))
        self.hidden = nn.Linear(len(variances), HIDDEN)
        self.activation = nn.ReLU()
        self.output = nn.Linear(HIDDEN, clean.shape[1])
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, clean: Tensor) -> Tensor:
        hidden = self.activation(self.hidden((clean - self.mean) @ self.whitening))
        answers: Tensor = clean + self.spread * self.output(hidden)
        return functional.normalize(answers) if self.unit_length else answers

    @torch.no_grad()
    def exported(self, encoder_identity: str) -> Adapter:
        """With the whitening and the spread folded into the layers."""
        hidden = self.whitening @ self.hidden.weight.T
        tensors = {
            "hidden": hidden,
            "hidden_bias": self.hidden.bias - self.mean @ hidden,
            "output": self.spread * self.output.weight.T,
            "output_bias": self.spread * self.output.bias,
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return Adapter(encoder_identity=encoder_identity, unit_length=self.unit_length, **arrays)
