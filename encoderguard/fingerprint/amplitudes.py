"""Sharing a mark's power among its bands, and between the common signs and a slot's."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats

_COMMON_NARROW_DIRECTIONS, NARROW_DIRECTIONS = 3, 5
_MAX_WIDE_SIGNS, _MAX_CURVED_SIGNS = 7_000, 5_000  # Tracing takes time in proportion to the signs.


@dataclass(frozen=True)
class _Powers:
    """Each band's share of the mark's power, as the common signs' part and a slot's."""

    shear: tuple[float, float]
    wide: tuple[float, float]
    curved: tuple[float, float]
    narrow: tuple[float, float] = (0, 0)


_WITH_PIXELS = _Powers(
    shear=(0.20, 0.065), wide=(0.055, 0.07), curved=(0.025, 0.035), narrow=(0.39, 0.16)
)
_EMBEDDING_ONLY = _Powers(shear=(0.20, 0.06), wide=(0.25, 0.25), curved=(0.12, 0.12))


def draw_amplitudes(
    variances: Floats,
    components: int,
    curved_features: int,
    pixel_features: int,
    generator: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return the common and the slot amplitudes, features × directions, whose squares add up to 1.

    `variances` are the embeddings' along each direction, the components' first. With pixel
    features, the last `NARROW_DIRECTIONS` directions carry those alone.
    """
    powers = _WITH_PIXELS if pixel_features else _EMBEDDING_ONLY
    first_pixel = components + curved_features
    first_narrow = len(variances) - (NARROW_DIRECTIONS if pixel_features else 0)
    amplitudes = np.zeros((2, first_pixel + pixel_features, len(variances)))

    # Each component is tilted towards every larger one. The angle is wider between small
    # components, where a tilt changes fewer of an image's nearest neighbours.
    leading = variances[:components]
    angles = np.tri(components, k=-1) * np.outer(leading, leading) ** -0.4
    shear = amplitudes[:, :components, :components]
    shear[:] = (
        angles * np.sqrt(leading)[:, None] * _deal(angles > 0, angles.size, powers.shear, generator)
    )

    # Copies learn the first features of either kind best, so those get the largest amplitudes.
    semantic = (1 + np.arange(components)[:, None] / 8) ** -0.5
    wide = amplitudes[:, :components, components:first_narrow]
    wide[:] = semantic * _deal(
        np.ones(wide.shape[1:], bool), _MAX_WIDE_SIGNS, powers.wide, generator
    )
    curved = amplitudes[:, components:first_pixel, :first_narrow]
    curved[:] = _deal(np.ones(curved.shape[1:], bool), _MAX_CURVED_SIGNS, powers.curved, generator)
    # Two accounts' difference shows the features that carry slot signs, and a thief can regress
    # those out. So a quarter of the features carry common signs alone.
    hidden = curved[:, : curved_features // 4]
    hidden[0], hidden[1] = hidden.sum(axis=0), 0
    bands = [(shear, powers.shear), (wide, powers.wide), (curved, powers.curved)]

    if pixel_features:
        # The common directions carry no slot's signs, so comparing accounts does not show them.
        pixel = (1 + np.arange(pixel_features)[:, None] / 16) ** -0.25
        narrow = amplitudes[:, first_pixel:, first_narrow:]
        narrow[0, :, :_COMMON_NARROW_DIRECTIONS] = narrow[1, :, _COMMON_NARROW_DIRECTIONS:] = pixel
        bands.append((narrow, powers.narrow))
    for band, shares in bands:
        band *= np.sqrt(shares / np.square(band).sum(axis=(1, 2)))[:, None, None]
    return amplitudes[0], amplitudes[1]


def _deal(
    entries: NDArray[np.bool_],
    max_signs: int,
    powers: tuple[float, float],
    generator: np.random.Generator,
) -> Floats:
    """Deal a band's entries at random to the common signs and a slot's, in the ratio of `powers`.

    Return the two masks. Every direction thus carries both kinds of signs, and a thief who drops
    a slot's directions drops all of the band's.
    """
    chosen = generator.permutation(np.flatnonzero(entries))[:max_signs]
    common, slot = np.split(chosen, [round(len(chosen) * powers[0] / sum(powers))])
    masks = np.zeros((2, entries.size))
    masks[0, common] = masks[1, slot] = 1
    return masks.reshape(2, *entries.shape)
