"""A request's images, checked against the limits but not yet decoded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fastapi import Response

from encoderguard.api.schemas import Limits
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError
from encoderguard.images.image_set import ImageSet


@dataclass(frozen=True)
class Submission:
    images: ImageSet
    pixel_counts: Sequence[int]
    respond: Callable[[Floats], Response]
    prepared: Pixels | None = None
    """The same images, if they came as the encoder takes them."""


def too_many_images(count: str, limits: Limits) -> ApiError:
    message = f"The request has {count} images, and the limit is {limits.max_images:,}. Split it."
    return ApiError(413, "too_many_images", message, param="input")


def check_image_count(count: int, limits: Limits) -> None:
    if count > limits.max_images:
        raise too_many_images(f"{count:,}", limits)


def check_pixel_total(total: int, limits: Limits) -> None:
    if limits.max_request_pixels and total > limits.max_request_pixels:
        message = (
            f"The request's images have more than {limits.max_request_pixels:,} pixels in all. "
            "Split it, or scale them down."
        )
        raise ApiError(413, "too_many_pixels", message, param="input")
