"""Fitting a basis to an encoder. Each of its three bands survives another kind of laundering."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import has_unit_length, principal_axes
from encoderguard.errors import EncoderError
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters
from encoderguard.fingerprint.sample import Sample
from encoderguard.images.preprocessing import Preprocessing

_COMPONENTS = 32
_PIXEL_FEATURES = 160
_WIDE_DIRECTIONS = 192
_COMMON_NARROW, _SLOT_NARROW = 3, 2
LEAST_DIRECTIONS = 16

# Shares of the mark's power.
_WIDE, _SHEAR, _NARROW_COMMON, _NARROW_SLOT = 0.18, 0.27, 0.39, 0.16

_LEAST_SPREAD = 1e-3  # A statistic that hardly varies is mostly rounding.
_IMAGES_PER_FEATURE = 4


class UnmarkableError(EncoderError):
    """Embeddings or images that vary too little to carry a mark."""


def fit_basis(sample: Sample, preprocessing: Preprocessing, seed: int) -> Basis:
    generator = np.random.default_rng(seed)
    variances, axes = principal_axes(sample.embeddings)
    if len(variances) < LEAST_DIRECTIONS:
        raise UnmarkableError(
            f"A fingerprint needs embeddings that vary in {LEAST_DIRECTIONS} directions, and these "
            f"vary in {len(variances)}."
        )
    components = min(_COMPONENTS, len(variances) // 3)
    directions = _directions(axes, components, generator)

    filters = random_filters(generator)
    statistics = pixel_statistics(sample.thumbnails, filters)
    spreads = np.maximum(statistics.std(axis=0), _LEAST_SPREAD)
    pixel_variances, pixel_axes = principal_axes(statistics / spreads)
    features = min(_PIXEL_FEATURES, len(pixel_variances), len(sample) // _IMAGES_PER_FEATURE)
    if not features:
        raise UnmarkableError("A fingerprint needs images that differ as thumbnails.")

    common, slot = _amplitudes(variances[:components], features, len(directions))
    return Basis(
        preprocessing=preprocessing,
        unit_length=has_unit_length(sample.embeddings),
        embedding_mean=sample.embeddings.mean(axis=0, dtype=np.float64),
        embedding_whitening=(axes / np.sqrt(variances))[:, :components],
        filters=filters,
        pixel_mean=statistics.mean(axis=0, dtype=np.float64),
        pixel_whitening=(pixel_axes / np.sqrt(pixel_variances) / spreads[:, None])[:, :features],
        directions=directions,
        common_amplitudes=common,
        slot_amplitudes=slot,
    )


def _directions(axes: Floats, components: int, generator: np.random.Generator) -> Floats:
    """The leading axes, wide ones from the middle, and narrow ones from the quietest third."""
    narrow = _COMMON_NARROW + _SLOT_NARROW
    quiet = max(narrow, axes.shape[1] // 3)

    def mixed(some: Floats) -> Floats:
        rotation: Floats = np.linalg.qr(generator.normal(size=(some.shape[1],) * 2))[0]
        return some @ rotation

    quietest = mixed(axes[:, -quiet:])
    rest = np.concatenate([axes[:, components:-quiet], quietest[:, narrow:]], axis=1)
    wide = rest if rest.shape[1] <= _WIDE_DIRECTIONS else mixed(rest)[:, :_WIDE_DIRECTIONS]
    return np.concatenate([axes[:, :components], wide, quietest[:, :narrow]], axis=1).T


def _amplitudes(variances: Floats, pixel_features: int, directions: int) -> tuple[Floats, Floats]:
    """The common and the slot's. Their squares add up to one."""
    components = len(variances)
    common, slot = np.zeros((2, components + pixel_features, directions))
    first_narrow = directions - _COMMON_NARROW - _SLOT_NARROW

    def fill(block: Floats, shape: Floats, power: float) -> None:
        block[:] = shape
        block *= np.sqrt(power / np.square(block).sum())

    # Copies learn the first features of either kind best.
    semantic = (1 + np.arange(components)[:, None] / 8) ** -0.5
    pixel = (1 + np.arange(pixel_features)[:, None] / 16) ** -0.25
    fill(common[:components, components:first_narrow:2], semantic, _WIDE / 2)
    fill(slot[:components, components + 1 : first_narrow : 2], semantic, _WIDE / 2)
    # Each component leans on every larger one. Between small ones, that moves fewer neighbours.
    angles = np.tri(components, k=-1) * np.outer(variances, variances) ** -0.4
    leaning = angles * np.sqrt(variances)[:, None]
    fill(common[:components, :components], leaning, _SHEAR)
    fill(common[components:, first_narrow:-_SLOT_NARROW], pixel, _NARROW_COMMON)
    fill(slot[components:, -_SLOT_NARROW:], pixel, _NARROW_SLOT)
    return common, slot
