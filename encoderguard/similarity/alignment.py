"""Similarity scores from 0 to 1 that survive shuffling, padding, rotation and uniform scaling."""

import numpy as np

from encoderguard.arrays import Floats


def _centred(rows: Floats) -> Floats:
    """Centre each dimension, and scale the whole matrix to a Frobenius norm of one."""
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    centred /= np.linalg.norm(centred)
    return np.asarray(centred)


def linear_cka(first: Floats, second: Floats) -> float:
    """Return the linear centred kernel alignment of two encoders' embeddings of N images.

    It is ‖AᵀB‖² / (‖AᵀA‖ ‖BᵀB‖), from Kornblith et al. (2019). The dimensions may differ.
    """
    a, b = _centred(first), _centred(second)
    shared = np.linalg.norm(a.T @ b) ** 2
    return min(1.0, float(shared / (np.linalg.norm(a.T @ a) * np.linalg.norm(b.T @ b))))


def procrustes(first: Floats, second: Floats) -> float:
    """Return the cosine between two encoders' embeddings of N images, under the best rotation.

    It is the nuclear norm of AᵀB, once both are centred and scaled. The dimensions may differ.
    """
    return min(1.0, float(np.linalg.norm(_centred(first).T @ _centred(second), "nuc")))
