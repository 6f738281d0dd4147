"""Download a dataset from its makers, through torchvision."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

from torchvision import datasets

from encoderguard.errors import DataError, summarise_error
from workbench.reproduce.datasets import TITLES

logger = logging.getLogger(__name__)

# For each dataset: torchvision's class, and the arguments of the calls that fetch all its parts.
_SOURCES: dict[str, tuple[str, list[dict[str, str]]]] = {
    "cifar10": ("CIFAR10", [{}]),
    "cifar100": ("CIFAR100", [{}]),
    "svhn": ("SVHN", [{"split": "train"}, {"split": "test"}]),
    "stl10": ("STL10", [{}]),
    "fashion": ("FashionMNIST", [{}]),
}


def download(folder: Path, name: str) -> str:
    """Download a dataset into `folder`, and return its location for `load_images`.

    torchvision checks what is there already, and fetches only the rest.
    """
    (class_name, calls), location = _SOURCES[name], folder / name
    if not location.exists():
        logger.info(f"Downloading {TITLES[name]} to {location}.")
    try:
        with redirect_stdout(sys.stderr):
            for arguments in calls:
                getattr(datasets, class_name)(str(location), download=True, **arguments)
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"Cannot download {TITLES[name]}: {summarise_error(error)}. "
            f"Give --data {name}=DATA, or go without it by --no-download."
        ) from error
    return str(location)
