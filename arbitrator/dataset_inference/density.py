"""The density test of Dziedzic et al. (2022)."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

from arbitrator.dataset_inference.outcomes import InferenceOutcome
from arbitrator.dataset_inference.significance import build_outcome, welch
from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows

# The paper's small encoders have 512 dimensions, and its ImageNet encoders have 2,048.
_MAX_SMALL_DIMENSION = 512


def density_test(members: Floats, held_out: Floats, seed: int) -> InferenceOutcome:
    """Test whether a Gaussian mixture of some members prefers other members to held-out images.

    Both arguments are embeddings, one row an image. The paper calls the fitted members P2, the
    tested members P1 and the held-out images N. P1 and N have equal sizes, which cancels the skew
    of log-likelihoods in Welch's statistic.
    """
    generator = np.random.default_rng(seed)
    count = min(len(members) // 2, len(held_out))
    tested, fitted = np.split(generator.permutation(members).astype(np.float64), [count])
    unseen = generator.permutation(held_out)[:count].astype(np.float64)

    is_small = members.shape[1] <= _MAX_SMALL_DIMENSION
    if not is_small:
        scaler = StandardScaler().fit(fitted)
        tested, fitted, unseen = (scaler.transform(rows) for rows in (tested, fitted, unseen))
    mixture = GaussianMixture(
        n_components=min(10 if is_small else 50, len(fitted) // 2),
        covariance_type="full" if is_small else "diag",
        random_state=int(generator.integers(2**32)),
    )
    # A rough fit loses power, and leaves the test valid.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mixture.fit(unit_rows(fitted))
    first, second = (mixture.score_samples(unit_rows(rows)) for rows in (tested, unseen))
    return build_outcome(first, second, welch(first, second))
