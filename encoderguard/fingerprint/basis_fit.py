"""Fitting a basis to an encoder's embeddings of the owner's images."""

from typing import TypedDict

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.embeddings import has_unit_length, principal_axes
from encoderguard.errors import EncoderError
from encoderguard.fingerprint.amplitudes import NARROW_DIRECTIONS, draw_amplitudes
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.pixel_statistics import pixel_statistics, random_filters
from encoderguard.fingerprint.sample import Sample
from encoderguard.images.preprocessing import Preprocessing

_MAX_COMPONENTS = 32
_CURVED_FEATURES = 128
# In radians for each standard deviation. A slower cosine would be nearly linear, and a faster one
# would change when a rival resizes an image before it buys the answer.
_FREQUENCY = 2
_MAX_PIXEL_FEATURES = 160
_MIN_DIRECTIONS, _MAX_DIRECTIONS = 16, 384

_MIN_SPREAD = 1e-3  # A statistic that hardly varies is mostly rounding.
_IMAGES_PER_FEATURE = 4  # A small sample gets fewer pixel features.


class UnmarkableError(EncoderError):
    """The embeddings or the images vary too little to carry a mark."""


class _PixelFields(TypedDict, total=False):
    filters: Floats
    pixel_mean: Floats
    pixel_whitening: Floats


def fit_basis(
    sample: Sample, preprocessing: Preprocessing, seed: int, *, embedding_only: bool = False
) -> Basis:
    """Fit a basis of version 2 to the sample. The seed draws all that is random in it.

    With `embedding_only` it has no pixel features, and the sample needs no thumbnails.
    """
    generator = np.random.default_rng(seed)
    variances, axes = principal_axes(sample.embeddings)
    if len(variances) < _MIN_DIRECTIONS:
        raise UnmarkableError(
            f"A fingerprint needs embeddings that vary in {_MIN_DIRECTIONS} directions, and these "
            f"vary in {len(variances)}."
        )
    components = min(_MAX_COMPONENTS, len(variances) // 3)
    pixel_fields = _PixelFields() if embedding_only else _fit_pixel_features(sample, generator)
    pixel_features = 0 if embedding_only else pixel_fields["pixel_whitening"].shape[1]
    directions = (axes if embedding_only else _with_narrow_last(axes, generator)).T
    if len(directions) > _MAX_DIRECTIONS:
        leading = _MAX_DIRECTIONS - NARROW_DIRECTIONS
        directions = np.concatenate([directions[:leading], directions[-NARROW_DIRECTIONS:]])
    along_directions = np.square(directions @ axes) @ variances
    common, slot = draw_amplitudes(
        along_directions, components, _CURVED_FEATURES, pixel_features, generator
    )
    frequencies = generator.normal(size=(components, _CURVED_FEATURES))
    return Basis(
        format_version=2,
        # The pixel statistics are too coarse to tell torch's filters from Pillow's.
        preprocessing=preprocessing.by_pillow(),
        unit_length=has_unit_length(sample.embeddings),
        embedding_mean=sample.embeddings.mean(axis=0, dtype=np.float64),
        embedding_whitening=(axes / np.sqrt(variances))[:, :components],
        frequencies=_FREQUENCY * frequencies / np.linalg.norm(frequencies, axis=0),
        phases=generator.uniform(0, 2 * np.pi, _CURVED_FEATURES),
        **pixel_fields,
        directions=directions,
        common_amplitudes=common,
        slot_amplitudes=slot,
    )


def _fit_pixel_features(sample: Sample, generator: np.random.Generator) -> _PixelFields:
    """Draw filters, and whiten the leading principal components of their statistics."""
    if sample.thumbnails is None:
        raise ValueError("A mark with pixel features needs the sample's thumbnails.")
    filters = random_filters(generator)
    statistics = pixel_statistics(sample.thumbnails, filters)
    spreads = np.maximum(statistics.std(axis=0), _MIN_SPREAD)
    variances, axes = principal_axes(statistics / spreads)
    features = min(_MAX_PIXEL_FEATURES, len(variances), len(sample) // _IMAGES_PER_FEATURE)
    if not features:
        raise UnmarkableError("A fingerprint needs images that differ as thumbnails.")
    return _PixelFields(
        filters=filters,
        pixel_mean=statistics.mean(axis=0, dtype=np.float64),
        pixel_whitening=(axes / np.sqrt(variances) / spreads[:, None])[:, :features],
    )


def _with_narrow_last(axes: Floats, generator: np.random.Generator) -> Floats:
    """Return the d×r principal axes with their quietest third rotated at random.

    The narrow band takes the last few, which a thief then cannot find from the variances alone.
    """
    quiet = max(NARROW_DIRECTIONS, axes.shape[1] // 3)
    rotation = np.linalg.qr(generator.normal(size=(quiet, quiet)))[0]
    return np.concatenate([axes[:, :-quiet], axes[:, -quiet:] @ rotation], axis=1)
