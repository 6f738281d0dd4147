"""The checks of a request's images against the model card's limits, in either format."""

from encoderguard.api.schemas import Limits
from encoderguard.errors import ApiError


def check_image_count(count: int, limits: Limits) -> None:
    """Refuse a request that has more images than the limit."""
    if count > limits.max_images:
        message = (
            f"The request has {count:,} images, and the limit is {limits.max_images:,}. Split it."
        )
        raise ApiError(413, "too_many_images", message, param="input")


def check_pixel_total(total: int, limits: Limits) -> None:
    """Refuse a request whose images together have more pixels than the limit."""
    if limits.max_request_pixels and total > limits.max_request_pixels:
        message = (
            f"The request's images have more than {limits.max_request_pixels:,} pixels in all. "
            "Split it, or scale them down."
        )
        raise ApiError(413, "too_many_pixels", message, param="input")
