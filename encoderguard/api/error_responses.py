"""Every error as OpenAI's clients expect it."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from encoderguard.api.schemas import QUOTA_CODE, ErrorBody, ErrorDetail
from encoderguard.errors import ApiError, DataError, EncoderError

HANDLED = (ApiError, DataError, EncoderError, HTTPException, RequestValidationError, Exception)

_CODES = {404: "not_found", 405: "method_not_allowed", 413: "request_too_large"}
_UNFORESEEN = "internal_error"
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


async def refuse(request: Request, error: Exception) -> JSONResponse:
    refusal = _as_api_error(request, error)
    request.state.error_code = refusal.code
    if refusal.code != _UNFORESEEN:
        error.__traceback__ = None  # Through a task, its frames would hold the body in a cycle.
    # A message can quote the request, and JSON can spell text that UTF-8 cannot.
    message = str(refusal).encode(errors="backslashreplace").decode()
    detail = ErrorDetail(
        message=message, type=_type(refusal), param=refusal.param, code=refusal.code
    )
    return JSONResponse(ErrorBody(error=detail).model_dump(), refusal.status, refusal.headers)


def _type(refusal: ApiError) -> str:
    if refusal.code == QUOTA_CODE:
        return QUOTA_CODE
    if refusal.status in _TYPES:
        return _TYPES[refusal.status]
    return "server_error" if refusal.status >= 500 else "invalid_request_error"


def _as_api_error(request: Request, error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case DataError():
            return ApiError(400, "invalid_image", str(error))
        case EncoderError():
            return ApiError(400, "invalid_encoder", str(error))
        case RequestValidationError():
            return _invalid_request(error.errors())
        case HTTPException(status_code=404 | 405):
            message = f"The {request.app.title} has no route {request.method} {request.url.path}."
            return ApiError(
                error.status_code, _CODES[error.status_code], message, headers=error.headers
            )
        case HTTPException():
            code = _CODES.get(error.status_code, "invalid_request")
            return ApiError(error.status_code, code, error.detail, headers=error.headers)
    return ApiError(500, _UNFORESEEN, "The server failed. Its log has the cause.")


def _invalid_request(faults: Sequence[Any]) -> ApiError:
    fault = faults[0]
    if fault["type"] == "json_invalid":
        return ApiError(400, "invalid_json", f"The body is not JSON: {fault['ctx']['error']}.")
    if tuple(fault["loc"]) == ("body",) and fault["type"] != "value_error":
        message = "The body must be a JSON object, sent with Content-Type: application/json."
        return ApiError(400, "invalid_request", message)
    place = ".".join(map(str, fault["loc"][1:])) or "body"
    param = place.partition(".")[0].encode(errors="backslashreplace").decode()
    return ApiError(
        400,
        "invalid_request",
        f"{place}: {fault['msg'].removeprefix('Value error, ')}.",
        param=param,
    )
