"""What accounts that bought the same images do with the differences between their answers."""

import logging

import numpy as np
from sklearn.linear_model import LinearRegression

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.errors import EncoderGuardError

logger = logging.getLogger(__name__)

_MIN_VARIANCE_SHARE = 1e-6  # A direction with less, as a share of the largest, counts as empty.
_SPARED_COMPONENTS = 32
_ROUNDING = 1e-5  # Answers that differ by less, as a share of their largest value, are the same.


def are_same(by_account: Floats) -> bool:
    """Tell whether A accounts' A×N×d answers differ only by rounding."""
    return bool(np.ptp(by_account, axis=0).max() <= _ROUNDING * np.abs(by_account).max())


def without_differences(by_account: Floats, max_directions: int | None = None) -> Floats:
    """Return the N×d mean of A accounts' A×N×d answers, less the directions in which they differ.

    With `max_directions`, only that many are removed, those of the largest differences first.
    Raises `EncoderGuardError` if nothing of the answers would be left.
    """
    mean: Floats = by_account.mean(axis=0)
    if are_same(by_account):
        return mean
    differences = by_account - mean
    differences -= differences.mean(axis=1, keepdims=True)
    axes = _leading_axes(np.concatenate(differences), max_directions)
    rest: Floats = (mean - (mean - mean.mean(axis=0)) @ axes @ axes.T).astype(np.float32)
    share_left = rest.var(axis=0).sum() / mean.var(axis=0).sum()
    if share_left < _MIN_VARIANCE_SHARE:
        raise EncoderGuardError(
            f"Dropping the {axes.shape[1]} directions in which the accounts' answers differ leaves "
            "nothing of them. Drop fewer with --max-differences, or use --compare-accounts average."
        )
    logger.info(
        f"Dropped {axes.shape[1]} directions in which the accounts' answers differ, which leaves "
        f"{share_left:.2%} of their variance."
    )
    return rest


def without_shared_features(by_account: Floats, max_directions: int | None = None) -> Floats:
    """Return the N×d mean of A accounts' A×N×d answers, less what their differences predict.

    Two accounts' marks are made from the same features of an image. So their difference shows those
    features, and the regression removes even the signs that the accounts share. The answers' 32
    leading components are features of a mark too. They are spared, with what they hold of it.

    With `max_directions`, only that many principal components of the differences are used.
    """
    mean: Floats = by_account.mean(axis=0)
    if are_same(by_account):
        return mean
    differences = np.hstack(list(by_account[1:] - by_account[0]))
    features = differences @ _leading_axes(differences, max_directions)
    axes = principal_axes(mean)[1]
    spared = mean @ axes[:, : min(_SPARED_COMPONENTS, max(1, axes.shape[1] // 3))]
    if features.shape[1] + spared.shape[1] >= len(mean) / 2:
        raise EncoderGuardError(
            f"The accounts' answers differ in {features.shape[1]} directions, too many to regress "
            f"out of {len(mean)} answers. Use fewer with --max-differences, or buy more images."
        )
    features -= LinearRegression().fit(spared, features).predict(spared)
    explained = LinearRegression().fit(features, mean - mean.mean(axis=0)).predict(features)
    return np.asarray(mean - explained, np.float32)


def _leading_axes(differences: Floats, max_axes: int | None) -> Floats:
    """Return the principal axes of N×d differences as d×r, without the nearly empty ones."""
    variances, axes = principal_axes(differences, max_axes)
    return axes[:, variances > _MIN_VARIANCE_SHARE * variances.max(initial=0)]
