"""Losses between two N×d batches whose rows pair up."""

import torch
from torch import Tensor
from torch.nn import functional


def mse(outputs: Tensor, targets: Tensor) -> Tensor:
    """Dziedzic et al. (2022), appendix G.1: the squared difference, averaged over everything."""
    return functional.mse_loss(outputs, targets)


def info_nce(first: Tensor, second: Tensor, temperature: float = 0.1) -> Tensor:
    """Each of the 2N rows must pick out its partner among the other 2N − 1, by cosine.

    It is SimCLR's NT-Xent on two views, and appendix G.1's theft on a copy and its answers.
    """
    rows = functional.normalize(torch.cat([first, second]), dim=1)
    logits = (rows @ rows.T / temperature).fill_diagonal_(float("-inf"))
    partners = torch.arange(len(rows), device=rows.device).roll(len(first))
    return functional.cross_entropy(logits, partners)


def cont_steal(outputs: Tensor, targets: Tensor, temperature: float = 0.1) -> Tensor:
    """Sha et al. (2023): each output must pick out its target among the targets and outputs."""
    outputs, targets = functional.normalize(outputs, dim=1), functional.normalize(targets, dim=1)
    among_outputs = (outputs @ outputs.T).fill_diagonal_(float("-inf"))
    logits = torch.cat([outputs @ targets.T, among_outputs], dim=1) / temperature
    return functional.cross_entropy(logits, torch.arange(len(outputs), device=outputs.device))


def unit_distance(outputs: Tensor, targets: Tensor) -> Tensor:
    """Liu et al. (2022): the mean distance, not squared, after scaling each row to length one."""
    differences = functional.normalize(outputs, dim=1) - functional.normalize(targets, dim=1)
    distances: Tensor = differences.norm(dim=1)
    return distances.mean()


def soft_cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    """Orekondy et al. (2019): −Σₖ pₖ log softmax(logits)ₖ, averaged over the rows."""
    return functional.cross_entropy(logits, probabilities)
