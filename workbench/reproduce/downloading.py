"""Fetching a dataset from its makers, through torchvision."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

from torchvision import datasets

from encoderguard.errors import DataError, summarise
from workbench.reproduce.datasets import TITLES

logger = logging.getLogger(__name__)

# Each is a class, and the arguments of every call that it takes to get all parts.
_SOURCES: dict[str, tuple[str, list[dict[str, str]]]] = {
    "cifar10": ("CIFAR10", [{}]),
    "cifar100": ("CIFAR100", [{}]),
    "svhn": ("SVHN", [{"split": "train"}, {"split": "test"}]),
    "stl10": ("STL10", [{}]),
    "fashion": ("FashionMNIST", [{}]),
}


def download(folder: Path, name: str) -> str:
    """Returns it as DATA. torchvision checks what is there already, and fetches only the rest."""
    (kind, calls), place = _SOURCES[name], folder / name
    if not place.exists():
        logger.info(f"Downloading {TITLES[name]} to {place}.")
    try:
        with redirect_stdout(sys.stderr):
            for arguments in calls:
                getattr(datasets, kind)(str(place), download=True, **arguments)
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"Cannot download {TITLES[name]}: {summarise(error)}. "
            f"Give --data {name}=DATA, or go without it by --no-download."
        ) from error
    return str(place)
