"""Losses between two N×d batches whose rows pair up."""

import torch
from torch import Tensor
from torch.nn import functional


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared difference, as in appendix G.1 of Dziedzic et al. (2022)."""
    return functional.mse_loss(outputs, targets)


def info_nce(first: Tensor, second: Tensor, temperature: float = 0.1) -> Tensor:
    """Return the InfoNCE loss: each of the 2N rows must pick out its partner, by cosine.

    On two views it is SimCLR's NT-Xent. On a copy's outputs and its answers it is the theft of
    appendix G.1 of Dziedzic et al. (2022).
    """
    rows = functional.normalize(torch.cat([first, second]), dim=1)
    logits = (rows @ rows.T / temperature).fill_diagonal_(float("-inf"))
    partners = torch.arange(len(rows), device=rows.device).roll(len(first))
    return functional.cross_entropy(logits, partners)


def cont_steal(outputs: Tensor, targets: Tensor, temperature: float = 0.1) -> Tensor:
    """Return the contrastive loss of Cont-Steal (Sha et al., 2023).

    Each output must pick out its target among all the targets and the other outputs, by cosine.
    """
    outputs, targets = functional.normalize(outputs, dim=1), functional.normalize(targets, dim=1)
    among_outputs = (outputs @ outputs.T).fill_diagonal_(float("-inf"))
    logits = torch.cat([outputs @ targets.T, among_outputs], dim=1) / temperature
    return functional.cross_entropy(logits, torch.arange(len(outputs), device=outputs.device))


def unit_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean distance, not squared, between rows of length one (Liu et al., 2022)."""
    differences = functional.normalize(outputs, dim=1) - functional.normalize(targets, dim=1)
    distances: Tensor = differences.norm(dim=1)
    return distances.mean()


def soft_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """Return −Σₖ pₖ log softmax(logits)ₖ, averaged over the rows (Orekondy et al., 2019)."""
    return functional.cross_entropy(logits, probabilities)
