"""Can members be told from held-out images without the suspect? Not after a random split."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from arbitrator.dataset_inference.outcomes import BlindCheck, FeatureSeparation
from arbitrator.dataset_inference.significance import normal_scores
from encoderguard.arrays import Floats, Indices, Pixels
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.image_files import suffix_for
from encoderguard.p_values import bonferroni
from encoderguard.seeds import derive_seed

LEVEL = 0.01
_JPEG_BLOCK = 8
_PATCH = 256


def surface_features(images: ImageSet) -> dict[str, Floats]:
    """What shows without any encoder: in the files, and in the statistics of the pixels."""
    kinds, files, pixels = [], [], []
    for index, image in enumerate(images):
        content = images.encoded(index)
        kinds.append(suffix_for(content) or "")
        files.append(np.log([len(content), *image.shape[:2]]))
        pixels.append(_statistics(image))
    formats = np.array(kinds)[:, None] == np.unique(kinds)
    return {"files": np.hstack([files, formats]), "pixels": np.stack(pixels)}


def _statistics(image: Pixels) -> Floats:
    """Colour, and the grain at each place in JPEG's grid, which outlasts a change of format."""
    patch = image[:_PATCH, :_PATCH]
    side = max(0, 2 * _JPEG_BLOCK + 1 - min(patch.shape[:2]))
    patch = np.pad(patch, ((0, side), (0, side), (0, 0)), mode="edge")
    planes = np.asarray(Image.fromarray(patch).convert("YCbCr"), np.float64)
    grain = []
    for turned in (planes, planes.transpose(1, 0, 2)):
        steps = np.abs(np.diff(turned, axis=0)).mean(axis=1)
        grain += [steps[place::_JPEG_BLOCK].mean(axis=0) for place in range(_JPEG_BLOCK)]
    colour = [image.mean(axis=(0, 1)), planes.std(axis=(0, 1))]
    return np.concatenate([*colour, *np.log1p(grain), [np.mean(patch == 0), np.mean(patch == 255)]])


def blind_check(
    features: Mapping[str, Floats], members: Indices, held_out: Indices, seed: int
) -> BlindCheck:
    """For each kind of feature, a classifier is fitted on one half and tested on the other."""
    generator = np.random.default_rng(derive_seed(seed, "blind check"))
    halves = [np.array_split(generator.permutation(side), 2) for side in (members, held_out)]
    tellings = {name: _telling(rows, halves) for name, rows in features.items()}
    log10_p = bonferroni(min(each.log10_p for each in tellings.values()), len(tellings))
    return BlindCheck(
        distinguishable=10**log10_p <= LEVEL, p=10**log10_p, log10_p=log10_p, features=tellings
    )


def _telling(rows: Floats, halves: list[list[Indices]]) -> FeatureSeparation:
    rows = StandardScaler().fit_transform(rows)
    aucs, logs = [], []
    for fitted in (0, 1):
        (train, labels), (test, truth) = (_labelled(halves, half) for half in (fitted, 1 - fitted))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            scores = (
                LogisticRegression(C=0.1).fit(rows[train], labels).decision_function(rows[test])
            )
        aucs.append(roc_auc_score(truth, scores))
        logs.append(normal_scores(scores[truth], scores[~truth]).log10_p)
    return FeatureSeparation(auc=float(np.mean(aucs)), log10_p=bonferroni(min(logs), len(logs)))


def _labelled(halves: list[list[Indices]], half: int) -> tuple[Indices, NDArray[np.bool_]]:
    members, held_out = (side[half] for side in halves)
    rows = np.concatenate([members, held_out])
    return rows, np.isin(rows, members)
