"""Fitting a basis to an encoder's embeddings of the owner's images."""

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import has_unit_length, principal_axes
from encoderguard.errors import EncoderError
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters
from encoderguard.fingerprint.sample import Sample
from encoderguard.images.preprocessing import Preprocessing

_MAX_COMPONENTS = 32
_MAX_PIXEL_FEATURES = 160
_MAX_WIDE_DIRECTIONS = 192
_COMMON_NARROW_DIRECTIONS, _SLOT_NARROW_DIRECTIONS = 3, 2
_MIN_DIRECTIONS = 16

# Each band's share of the mark's power. Common and slot signs have half of the wide band each.
_WIDE_POWER, _SHEAR_POWER, _COMMON_NARROW_POWER, _SLOT_NARROW_POWER = 0.18, 0.27, 0.39, 0.16

_MIN_SPREAD = 1e-3  # A statistic that hardly varies is mostly rounding.
_IMAGES_PER_FEATURE = 4  # A small sample gets fewer pixel features.


class UnmarkableError(EncoderError):
    """The embeddings or the images vary too little to carry a mark."""


def fit_basis(sample: Sample, preprocessing: Preprocessing, seed: int) -> Basis:
    """Fit a basis to the sample. The seed draws its pixel filters and its lesser directions."""
    generator = np.random.default_rng(seed)
    variances, axes = principal_axes(sample.embeddings)
    if len(variances) < _MIN_DIRECTIONS:
        raise UnmarkableError(
            f"A fingerprint needs embeddings that vary in {_MIN_DIRECTIONS} directions, and these "
            f"vary in {len(variances)}."
        )
    components = min(_MAX_COMPONENTS, len(variances) // 3)
    directions = _directions(axes, components, generator)

    filters = random_filters(generator)
    statistics = pixel_statistics(sample.thumbnails, filters)
    spreads = np.maximum(statistics.std(axis=0), _MIN_SPREAD)
    pixel_variances, pixel_axes = principal_axes(statistics / spreads)
    features = min(_MAX_PIXEL_FEATURES, len(pixel_variances), len(sample) // _IMAGES_PER_FEATURE)
    if not features:
        raise UnmarkableError("A fingerprint needs images that differ as thumbnails.")

    common, slot = _amplitudes(variances[:components], features, len(directions))
    return Basis(
        # The pixel statistics are too coarse to tell torch's filters from Pillow's.
        preprocessing=preprocessing.by_pillow(),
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
    """Return the directions as rows: the shear's, then the wide band's, then the narrow band's.

    The shear takes the leading principal axes, and the narrow band takes random directions among
    the quietest third. The wide band takes what is left, or a random part of it.
    """
    narrow = _COMMON_NARROW_DIRECTIONS + _SLOT_NARROW_DIRECTIONS
    quiet = max(narrow, axes.shape[1] // 3)

    def rotated(columns: Floats) -> Floats:
        rotation: Floats = np.linalg.qr(generator.normal(size=(columns.shape[1],) * 2))[0]
        return columns @ rotation

    quietest = rotated(axes[:, -quiet:])
    wide = np.concatenate([axes[:, components:-quiet], quietest[:, narrow:]], axis=1)
    if wide.shape[1] > _MAX_WIDE_DIRECTIONS:
        wide = rotated(wide)[:, :_MAX_WIDE_DIRECTIONS]
    return np.concatenate([axes[:, :components], wide, quietest[:, :narrow]], axis=1).T


def _amplitudes(variances: Floats, pixel_features: int, directions: int) -> tuple[Floats, Floats]:
    """Return the common and the slot amplitudes, whose squares together add up to one."""
    components = len(variances)
    common, slot = np.zeros((2, components + pixel_features, directions))
    first_slot_narrow = directions - _SLOT_NARROW_DIRECTIONS
    first_narrow = first_slot_narrow - _COMMON_NARROW_DIRECTIONS

    def fill(block: Floats, profile: Floats, power: float) -> None:
        block[:] = profile
        block *= np.sqrt(power / np.square(block).sum())

    # Copies learn the first features of either kind best, so those get the largest amplitudes.
    semantic = (1 + np.arange(components)[:, None] / 8) ** -0.5
    pixel = (1 + np.arange(pixel_features)[:, None] / 16) ** -0.25
    fill(common[:components, components:first_narrow:2], semantic, _WIDE_POWER / 2)
    fill(slot[:components, components + 1 : first_narrow : 2], semantic, _WIDE_POWER / 2)
    # Each component is tilted towards every larger one. The angle is wider between small
    # components, where a tilt changes fewer of an image's nearest neighbours.
    angles = np.tri(components, k=-1) * np.outer(variances, variances) ** -0.4
    shear = angles * np.sqrt(variances)[:, None]
    fill(common[:components, :components], shear, _SHEAR_POWER)
    fill(common[components:, first_narrow:first_slot_narrow], pixel, _COMMON_NARROW_POWER)
    fill(slot[components:, first_slot_narrow:], pixel, _SLOT_NARROW_POWER)
    return common, slot
