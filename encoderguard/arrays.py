"""Names for the kinds of array that the project passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB images: one as H×W×3, or several of one size as N×H×W×3."""

Floats: TypeAlias = NDArray[np.floating[Any]]
"""Real numbers of any precision, such as N×d embeddings, or one score for each image."""

Indices: TypeAlias = NDArray[np.integer[Any]]
"""Whole numbers, such as the positions of images in a set, or their classes."""
