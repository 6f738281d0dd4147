"""Scores that survive shuffling, padding, rotation and uniform scaling. Both are from 0 to 1."""

import numpy as np

from encoderguard.arrays import Floats


def _centred(rows: Floats) -> Floats:
    """Each dimension centred, and the whole scaled to a Frobenius norm of one."""
    centred = rows - rows.mean(axis=0, dtype=np.float64)
    centred /= np.linalg.norm(centred)
    return np.asarray(centred)


def linear_cka(first: Floats, second: Floats) -> float:
    """Kornblith et al. (2019): ‖AᵀB‖² / (‖AᵀA‖ ‖BᵀB‖)."""
    a, b = _centred(first), _centred(second)
    shared = np.linalg.norm(a.T @ b) ** 2
    return min(1.0, float(shared / (np.linalg.norm(a.T @ a) * np.linalg.norm(b.T @ b))))


def procrustes(first: Floats, second: Floats) -> float:
    """The cosine of the two matrices under the best rotation: the nuclear norm of AᵀB."""
    return min(1.0, float(np.linalg.norm(_centred(first).T @ _centred(second), "nuc")))
