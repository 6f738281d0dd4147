"""The span reading, for a copy behind any linear map at all."""

import numpy as np

from arbitrator.fingerprint.evidence import Evidence
from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes

_MOST_REMOVED = 512
_PROBES_PER_REMOVED = 8
_RIDGE = 0.03


def read_span(evidence: Evidence) -> Floats:
    """Pixel features × pixel features: M, where wᵀMw is how much of φ·w the suspect can express.

    A copy can express the few combinations that the mark added, wherever it has put them.
    """
    features = evidence.features[:, evidence.basis.components :]
    removed = min(_MOST_REMOVED, len(evidence) // _PROBES_PER_REMOVED)
    variances, axes = principal_axes(evidence.clean, removed)
    clean = evidence.clean @ axes / np.sqrt(variances * len(evidence))
    features = features - clean @ (clean.T @ features)
    spreads = evidence.suspect_variances
    whitened = evidence.suspect_components / np.sqrt(
        spreads + _RIDGE * spreads.sum() / max(1, len(spreads))
    )
    covariances: Floats = features.T @ whitened / len(evidence)
    return covariances @ covariances.T
