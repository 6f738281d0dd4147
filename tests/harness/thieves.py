"""The images that the project's thieves send first."""

import torch

from attacker_client.adaptive.tactics import Tactics
from attacker_client.queries.selection import choose_queries
from encoderguard import load_images
from encoderguard.images.tensors import to_pixels
from encoderguard.progress import silent


def invented(inventor, count, size=28):
    """Return the first images of a data-free thief's first round."""
    proposed = inventor(size, torch.device("cpu")).propose(count, torch.Generator().manual_seed(0))
    return to_pixels(proposed[:count])


def views(count, data="sample[3000:4000]"):
    """Return the first queries of a thief with `--views 4`."""
    return choose_queries(load_images(data), count // 4, 28, Tactics(views=4), silent).pixels
