"""The response to every error, in the form that OpenAI's clients expect."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from encoderguard.api.schemas import QUOTA_CODE, ErrorBody, ErrorDetail
from encoderguard.errors import ApiError, DataError, EncoderError

HANDLED_ERRORS = (
    ApiError,
    ClientDisconnect,
    DataError,
    EncoderError,
    HTTPException,
    RequestValidationError,
    Exception,
)

_CODES_BY_STATUS = {
    404: "not_found",
    405: "method_not_allowed",
    413: "request_too_large",
    415: "unsupported_encoding",
}
_INTERNAL_ERROR = "internal_error"
_TYPES_BY_STATUS = {401: "authentication_error", 429: "rate_limit_error"}


async def error_response(request: Request, error: Exception) -> JSONResponse:
    """Return the JSON response for an error, and note the error's code on the request."""
    refusal = _as_api_error(request, error)
    request.state.error_code = refusal.code
    if refusal.code != _INTERNAL_ERROR:
        # Through a task, the traceback's frames would keep the body in a reference cycle.
        error.__traceback__ = None
    # A message can quote the request, whose JSON can spell text that UTF-8 cannot encode.
    message = str(refusal).encode(errors="backslashreplace").decode()
    detail = ErrorDetail(
        message=message, type=_error_type(refusal), param=refusal.param, code=refusal.code
    )
    return JSONResponse(ErrorBody(error=detail).model_dump(), refusal.status, refusal.headers)


def _error_type(refusal: ApiError) -> str:
    if refusal.code == QUOTA_CODE:
        return QUOTA_CODE
    if refusal.status >= 500:
        return "server_error"
    return _TYPES_BY_STATUS.get(refusal.status, "invalid_request_error")


def _as_api_error(request: Request, error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ClientDisconnect():
            return ApiError(499, "client_disconnected", "The caller hung up before the body ended.")
        case DataError():
            return ApiError(400, "invalid_image", str(error))
        case EncoderError():
            return ApiError(400, "invalid_encoder", str(error))
        case RequestValidationError():
            return _invalid_request(error.errors())
        case HTTPException(status_code=status, detail=message):
            if status in (404, 405):
                route = f"{request.method} {request.url.path}"
                message = f"The {request.app.title} has no route {route}."
            code = _CODES_BY_STATUS.get(status, "invalid_request")
            return ApiError(status, code, message, headers=error.headers)
    return ApiError(500, _INTERNAL_ERROR, "The server failed. Its log has the cause.")


def _invalid_request(faults: Sequence[Any]) -> ApiError:
    fault = faults[0]
    if fault["type"] == "json_invalid":
        return ApiError(400, "invalid_json", f"The body is not JSON: {fault['ctx']['error']}.")
    if tuple(fault["loc"]) == ("body",) and fault["type"] != "value_error":
        message = "The body must be a JSON object, sent with Content-Type: application/json."
        return ApiError(400, "invalid_request", message)
    place = ".".join(map(str, fault["loc"][1:])) or "body"
    param = place.partition(".")[0].encode(errors="backslashreplace").decode()
    cause = fault["msg"].removeprefix("Value error, ")
    return ApiError(400, "invalid_request", f"{place}: {cause}.", param=param)
