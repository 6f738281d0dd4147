"""The format of /v1/ROUTE/array, where a request and its response are one `.npy` array each."""

from collections.abc import Mapping

import numpy as np
from fastapi import Response

from encoderguard.api.npy import from_npy, to_npy
from encoderguard.api.routes import Route
from encoderguard.api.schemas import NPY_MEDIA_TYPE
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, DataError
from encoderguard.images.decoder import check_image_array, check_image_size
from encoderguard.images.image_set import ImageSet
from service.http.limits import check_image_count, check_pixel_total
from service.http.parsed_request import ParsedRequest
from service.http.request_body import name_wrong_kind
from service.scheduling.pipeline import Work
from service.served_model import ServedModel


def refuse_other_shapes(query: Mapping[str, str], model: ServedModel, route: Route) -> None:
    """Refuse a query that asks, with a field of the JSON format, for another kind of answer."""
    card = model.card
    length = str(len(card.classes or []) if route == "classify" else card.dimension)
    given_anyway = {
        "dimensions": length,
        "output_dimension": length,
        "encoding_format": "float",
        "embedding_type": "float",
        "output_dtype": "float",
        "normalized": "false",
        "normalize": "false",
        "modality": "image",
    }
    for name, value in given_anyway.items():
        if query.get(name, value).lower() != value:
            message = f"This route gives whole float32 answers. For {name}, use /v1/{route}."
            raise ApiError(400, "unsupported_field", message, param=name)


def parse_npy_request(body: bytes, model: ServedModel, route: Route) -> ParsedRequest:
    """Parse a body that is an N×H×W×C array of uint8, and check it against the limits."""
    if not body.startswith(np.lib.format.MAGIC_PREFIX) and (kind := name_wrong_kind(body)):
        raise DataError(f"The body is {kind}. This route takes the bytes of one .npy array.")
    array = from_npy(body, "The body")
    # Three axes could be several grey images or one in colour, and a wrong guess is charged.
    if array.ndim != 4:
        raise DataError(
            f"The body has shape {array.shape}. It must be N×H×W×C, even for one image."
        )
    check_image_array(array, "The body")
    count, height, width, channels = array.shape
    check_image_count(count, model.card.limits)
    check_image_size(height, width, "Each image")
    check_pixel_total(count * height * width, model.card.limits)
    preprocessing, prepared = model.preprocessing.get(route), None
    if preprocessing and preprocessing.leaves_alone(height, width) and channels in (1, 3):
        prepared = np.broadcast_to(array, (count, height, width, 3))
    work = Work(ImageSet.from_array(array).select, [height * width] * count, prepared)
    return ParsedRequest(model, _write_response, array=work)


def _write_response(embeddings: Floats) -> Response:
    return Response(to_npy(embeddings), media_type=NPY_MEDIA_TYPE)
