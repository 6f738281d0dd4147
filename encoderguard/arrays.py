"""Names for the kinds of array that the project passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Pixels: TypeAlias = NDArray[np.uint8]
"""RGB: one image as H×W×3, or several of one size as N×H×W×3."""

Floats: TypeAlias = NDArray[np.floating[Any]]
"""Embeddings as N×d, or one score for each image."""

Indices: TypeAlias = NDArray[np.integer[Any]]
