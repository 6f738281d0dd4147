"""The regressions of a thief that knows how a mark is made, but not its basis or its key."""

import numpy as np
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics.pairwise import euclidean_distances

from encoderguard.arrays import Floats
from encoderguard.embeddings import principal_axes
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters, thumbnails
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import in_batches

_PENALTIES = np.logspace(-3, 2, 11)  # Ridge penalties, relative to the features' mean variance.
_PIXEL_FEATURES = 320  # Twice as many as a mark is built from.
_RADIAL_FUNCTIONS = 1024


def fit_ridge(features: Floats, targets: Floats) -> RidgeCV:
    """Fit an affine map from N×f features to N×d targets, with a cross-validated penalty."""
    features = features.astype(float)
    penalties = _PENALTIES * max(features.var(axis=0).mean(), 1e-12) * np.sqrt(len(features))
    return RidgeCV(penalties).fit(features, targets)


def without_pixel_features(images: ImageSet, answers: Floats, seed: int, spared: int) -> Floats:
    """Remove from N×d answers what pixel features of the fingerprint's own kind predict.

    The images are squares of one size. The answers' `spared` leading principal axes are left as
    they are.
    """
    require_enough_for_pixel_features(len(answers))
    axes = _split_axes(answers, spared, "--regress-pixels")[1]
    filters = random_filters(np.random.default_rng(seed))
    batches = map(thumbnails, in_batches(iter(images)))
    statistics = np.concatenate([pixel_statistics(each, filters) for each in batches])
    statistics /= statistics.std(axis=0) + 1e-3
    features = statistics @ principal_axes(statistics, _PIXEL_FEATURES)[1]
    centred = answers - answers.mean(axis=0)
    explained = LinearRegression().fit(features, centred).predict(features)
    return np.asarray(answers - explained @ axes @ axes.T, np.float32)


def require_enough_for_pixel_features(answers: int) -> None:
    """Refuse so few answers that the pixel features would predict all of them exactly."""
    if answers <= _PIXEL_FEATURES + 1:
        raise EncoderGuardError(
            f"--regress-pixels fits {_PIXEL_FEATURES} features, which leaves nothing of {answers} "
            "answers. Buy more images."
        )


def without_curves(answers: Floats, leading: int, seed: int) -> Floats:
    """Remove from N×d answers what smooth functions of their `leading` components predict.

    The leading components themselves are left as they are. The functions are radial, and too
    smooth to fit all of a mark's curved features.
    """
    first_axes, later_axes = _split_axes(answers, leading, "--regress-curves")
    centred = answers - answers.mean(axis=0)
    white = centred @ first_axes
    white /= white.std(axis=0)
    centres = np.random.default_rng(seed).permutation(white)[:_RADIAL_FUNCTIONS]
    squared_distances = euclidean_distances(white, centres, squared=True)
    radial = np.exp(-squared_distances / leading)  # Their mean is twice `leading`.
    features = np.hstack([white, radial / radial.std(axis=0)])
    explained = fit_ridge(features, centred).predict(features)
    return np.asarray(answers - explained @ later_axes @ later_axes.T, np.float32)


def _split_axes(answers: Floats, count: int, option: str) -> tuple[Floats, Floats]:
    """Return the answers' `count` leading principal axes and the later ones, each as d×r."""
    axes = principal_axes(answers)[1]
    if axes.shape[1] <= count:
        raise EncoderGuardError(
            f"The answers vary in only {axes.shape[1]} directions. Lower {option}."
        )
    return axes[:, :count], axes[:, count:]
