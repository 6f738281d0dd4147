"""The bodies of the embedding API, and the error body that every server sends."""

from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from encoderguard.storage.records import optional

NPY_MEDIA_TYPE = "application/x-npy"
QUOTA_CODE = "insufficient_quota"
ROUTE_CODE = "route_not_allowed"


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class ImageInput(BaseModel):
    image: str


class EmbeddingsRequest(BaseModel):
    input: str | ImageInput | Annotated[list[str | ImageInput], Field(fail_fast=True)] = Field(
        description="One image or a list. Each is a data URI, bare base64, or {'image': either}."
    )
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None
    modality: Literal["image"] | None = None

    @field_validator("input", mode="wrap")
    @classmethod
    def _explain_the_forms(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        """Pydantic would complain once for each form that the value is not."""
        try:
            return validate(value)
        except ValidationError:
            raise ValueError("each image must be a string of base64, or {'image': that}") from None


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class ImageCount(BaseModel):
    """OpenAI's `usage`, with one image as one token."""

    prompt_tokens: int
    total_tokens: int


class EmbeddingsResponse(BaseModel):
    object: Literal["list"] = "list"
    data: list[Embedding]
    model: str
    usage: ImageCount


class Classification(BaseModel):
    object: Literal["classification"] = "classification"
    index: int
    label: str
    probabilities: list[float] | str


class ClassifyResponse(BaseModel):
    object: Literal["list"] = "list"
    data: list[Classification]
    classes: list[str]
    model: str
    usage: ImageCount


class Limits(BaseModel):
    max_images: PositiveInt
    max_body_bytes: PositiveInt
    max_image_pixels: PositiveInt
    max_request_pixels: PositiveInt | None = None


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "encoderguard"
    dimension: PositiveInt
    input_size: PositiveInt
    limits: Limits
    revision: str
    classes: list[str] | None = optional(description="Where /v1/classify is served.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard] = Field(min_length=1)


class Usage(BaseModel):
    """In images. An account without a budget has None for `budget` and `remaining`."""

    budget: int | None
    used: int
    remaining: int | None
