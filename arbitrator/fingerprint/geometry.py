"""The geometric reading, for a copy behind a map that roughly keeps angles, as random ones do."""

import numpy as np

from arbitrator.fingerprint.evidence import Evidence
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows

_RIDGE = 3e-5
_FLOOR = 0.1


def read_geometry(evidence: Evidence) -> Floats:
    """Components × components: the cosine between the vectors that carry two of them.

    In a clean copy those are at right angles, and a mark's shear tilts each pair one way.
    """
    components = evidence.features[:, : evidence.basis.components]
    variances = evidence.suspect_variances
    covariances = components.T @ evidence.suspect_components / len(evidence)
    # Against the part of each component that the suspect has learnt, or its errors would tilt them.
    learnt = covariances / (variances + _RIDGE * variances.sum()) @ covariances.T
    carriers = unit_rows(np.linalg.pinv(learnt, rcond=1e-6, hermitian=True) @ covariances)
    # The logarithm damps the few large modes that components which were not learnt bring.
    eigenvalues, modes = np.linalg.eigh(carriers @ carriers.T)
    reading: Floats = modes * np.log(eigenvalues + _FLOOR) @ modes.T
    return reading
