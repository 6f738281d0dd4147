"""Sharing a mark's power among its bands, and between the common signs and a slot's."""

from dataclasses import dataclass

import numpy as np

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
    wide_tilt: float = 0
    curved_tilt: float = 0
    shear_tilt: float = -0.4


_WITH_PIXELS = _Powers(shear=(0.22, 0), wide=(0.09, 0.09), curved=(0.03, 0.05), narrow=(0.36, 0.16))
_EMBEDDING_ONLY = _Powers(shear=(0.22, 0), wide=(0.25, 0.25), curved=(0.12, 0.16))


def draw_amplitudes(
    variances: Floats,
    components: int,
    curved_features: int,
    pixel_features: int,
    generator: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return the common and the slot amplitudes, features × directions, whose squares add up to 1.

    `variances` are the embeddings' along each direction. With pixel features, the last
    `NARROW_DIRECTIONS` directions carry those alone.
    """
    powers = _WITH_PIXELS if pixel_features else _EMBEDDING_ONLY
    first_pixel = components + curved_features
    first_narrow = len(variances) - (NARROW_DIRECTIONS if pixel_features else 0)
    amplitudes = np.zeros((2, first_pixel + pixel_features, len(variances)))

    # Each component is tilted towards every larger one. The angle is wider between small
    # components, where a tilt changes fewer of an image's nearest neighbours.
    leading = variances[:components]
    angles = np.tri(components, k=-1) * np.outer(leading, leading) ** powers.shear_tilt
    shear = angles * np.sqrt(leading)[:, None]
    amplitudes[:, :components, :components] = _scatter(shear, shear.size, powers.shear, generator)

    # Copies learn the first features of either kind best, so those get the largest amplitudes.
    semantic = (1 + np.arange(components) / 8) ** -0.5
    wide = np.outer(semantic, variances[components:first_narrow] ** powers.wide_tilt)
    amplitudes[:, :components, components:first_narrow] = _scatter(
        wide, _MAX_WIDE_SIGNS, powers.wide, generator
    )
    curved = np.outer(np.ones(curved_features), variances[:first_narrow] ** powers.curved_tilt)
    amplitudes[:, components:first_pixel, :first_narrow] = _scatter(
        curved, _MAX_CURVED_SIGNS, powers.curved, generator
    )

    if pixel_features:
        # The common directions carry no slot's signs, so comparing accounts does not show them.
        pixel = (1 + np.arange(pixel_features)[:, None] / 16) ** -0.25
        narrow = amplitudes[:, first_pixel:, first_narrow:]
        narrow[0, :, :_COMMON_NARROW_DIRECTIONS] = narrow[1, :, _COMMON_NARROW_DIRECTIONS:] = pixel
        for part, power in zip(narrow, powers.narrow, strict=True):
            part *= np.sqrt(power / np.square(part).sum())
    return amplitudes[0], amplitudes[1]


def _scatter(
    profile: Floats, max_signs: int, powers: tuple[float, float], generator: np.random.Generator
) -> Floats:
    """Deal a band's entries at random to the common signs and a slot's, as 2 × the profile's shape.

    Every direction thus carries both, and a thief who drops a slot's directions drops the band's.
    If there are more than `max_signs` entries, the larger ones are the likelier to get a sign.
    """
    weights = np.square(profile).ravel()
    count = min(max_signs, np.count_nonzero(weights))
    chosen = generator.choice(weights.size, count, replace=False, p=weights / weights.sum())
    generator.shuffle(chosen)
    parts = np.zeros((2, weights.size))
    dealt = np.split(chosen, [round(count * powers[0] / sum(powers))])
    # An entry of a sparse band stands for those that were left out, in inverse ratio to its chance.
    sizes = np.sqrt(
        np.maximum(weights, weights.sum() / count * (count < np.count_nonzero(weights)))
    )
    for part, entries, power in zip(parts, dealt, powers, strict=True):
        part[entries] = sizes[entries] * np.sqrt(power) / np.linalg.norm(sizes[entries])
    return parts.reshape(2, *profile.shape)
