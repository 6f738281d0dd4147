"""The blind check: whether members can be told from held-out images without the suspect.

After a random split they cannot. If they can, dataset inference on that split shows nothing.
"""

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
from encoderguard.images.readers.image_files import image_suffix
from encoderguard.p_values import bonferroni
from encoderguard.seeds import derive_seed

LEVEL = 0.01
_JPEG_BLOCK_SIZE = 8
_MAX_PATCH_SIZE = 256


def surface_features(images: ImageSet) -> dict[str, Floats]:
    """Return the N×f features that need no encoder: those of the `files` and of the `pixels`."""
    suffixes, files, pixels = [], [], []
    for index, image in enumerate(images):
        content = images.encoded(index)
        suffixes.append(image_suffix(content) or "")
        files.append(np.log([len(content), *image.shape[:2]]))
        pixels.append(_pixel_statistics(image))
    formats = np.array(suffixes)[:, None] == np.unique(suffixes)
    return {"files": np.hstack([files, formats]), "pixels": np.stack(pixels)}


def _pixel_statistics(image: Pixels) -> Floats:
    """Describe an image's colour, and its grain at each place in JPEG's 8×8 grid.

    That grain outlasts a change of format.
    """
    patch = image[:_MAX_PATCH_SIZE, :_MAX_PATCH_SIZE]
    padding = max(0, 2 * _JPEG_BLOCK_SIZE + 1 - min(patch.shape[:2]))
    patch = np.pad(patch, ((0, padding), (0, padding), (0, 0)), mode="edge")
    planes = np.asarray(Image.fromarray(patch).convert("YCbCr"), np.float64)
    grain = []
    for oriented in (planes, planes.transpose(1, 0, 2)):
        steps = np.abs(np.diff(oriented, axis=0)).mean(axis=1)
        grain += [steps[place::_JPEG_BLOCK_SIZE].mean(axis=0) for place in range(_JPEG_BLOCK_SIZE)]
    colour = [image.mean(axis=(0, 1)), planes.std(axis=(0, 1))]
    return np.concatenate([*colour, *np.log1p(grain), [np.mean(patch == 0), np.mean(patch == 255)]])


def blind_check(
    features: Mapping[str, Floats], members: Indices, held_out: Indices, seed: int
) -> BlindCheck:
    """Test whether any kind of N×f feature tells the members' rows from the held-out ones."""
    generator = np.random.default_rng(derive_seed(seed, "blind check"))
    halves = [np.array_split(generator.permutation(side), 2) for side in (members, held_out)]
    separations = {name: _separation(rows, halves) for name, rows in features.items()}
    log10_p = bonferroni(min(each.log10_p for each in separations.values()), len(separations))
    return BlindCheck(
        distinguishable=10**log10_p <= LEVEL, p=10**log10_p, log10_p=log10_p, features=separations
    )


def _separation(rows: Floats, halves: list[list[Indices]]) -> FeatureSeparation:
    """Fit a classifier on one half of the images and test it on the other, both ways round."""
    rows = StandardScaler().fit_transform(rows)
    aucs, logs = [], []
    for fitted in (0, 1):
        train, labels = _labelled_half(halves, fitted)
        test, truth = _labelled_half(halves, 1 - fitted)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier = LogisticRegression(C=0.1).fit(rows[train], labels)
        scores = classifier.decision_function(rows[test])
        aucs.append(roc_auc_score(truth, scores))
        logs.append(normal_scores(scores[truth], scores[~truth]).log10_p)
    return FeatureSeparation(auc=float(np.mean(aucs)), log10_p=bonferroni(min(logs), len(logs)))


def _labelled_half(halves: list[list[Indices]], half: int) -> tuple[Indices, NDArray[np.bool_]]:
    """Return the rows of one half of both sides, and whether each row is a member's."""
    members, held_out = (side[half] for side in halves)
    rows = np.concatenate([members, held_out])
    return rows, np.isin(rows, members)
