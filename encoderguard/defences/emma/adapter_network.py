"""An adapter as a torch module, which is the form in which it is trained."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.embeddings import principal_axes

_HIDDEN_UNITS = 256
_VARIANCE_FLOOR = 0.01  # Added to each variance before whitening, as a share of their mean.


class AdapterNetwork(nn.Module):
    """The trainable g(z) = z + MLP(z). It starts as the identity, and its MLP sees z whitened."""

    mean: Tensor
    whitening: Tensor

    def __init__(self, clean: Floats, unit_length: bool) -> None:
        super().__init__()
        variances, axes = principal_axes(clean)
        self.spread = float(np.sqrt(clean.var(axis=0).mean()))
        self.unit_length = unit_length
        # What a thief cannot learn lies in the faint directions, which gradients would overlook.
        whitening = axes / np.sqrt(variances + _VARIANCE_FLOOR * variances.mean())
        self.register_buffer("whitening", torch.from_numpy(whitening).float())
        self.register_buffer("mean", torch.from_numpy(clean.mean(axis=0)))
        self.hidden = nn.Linear(len(variances), _HIDDEN_UNITS)
        self.activation = nn.ReLU()
        self.output = nn.Linear(_HIDDEN_UNITS, clean.shape[1])
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, clean: Tensor) -> Tensor:
        """Return the adapted answers to N×d clean embeddings."""
        hidden = self.activation(self.hidden((clean - self.mean) @ self.whitening))
        answers: Tensor = clean + self.spread * self.output(hidden)
        return functional.normalize(answers) if self.unit_length else answers

    @torch.no_grad()
    def exported(self, encoder_identity: str) -> Adapter:
        """Return the `Adapter` to store, with the whitening and spread folded into its layers."""
        hidden = self.whitening @ self.hidden.weight.T
        tensors = {
            "hidden": hidden,
            "hidden_bias": self.hidden.bias - self.mean @ hidden,
            "output": self.spread * self.output.weight.T,
            "output_bias": self.spread * self.output.bias,
        }
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        return Adapter(encoder_identity=encoder_identity, unit_length=self.unit_length, **arrays)
