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
