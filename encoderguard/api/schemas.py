"""The bodies of the embedding API, and the error body that every server sends."""

from typing import Annotated, Literal

from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from encoderguard.storage.records import optional_field

NPY_MEDIA_TYPE = "application/x-npy"
QUOTA_CODE = "insufficient_quota"
"""The error code for a request that exceeds the account's budget."""
ROUTE_CODE = "route_not_allowed"
"""The error code for a route that the account may not use."""


class ErrorDetail(BaseModel):
    """What went wrong: a `message` for people, and a `code` for programs."""

    message: str
    type: str
    param: str | None = None
    code: str


class ErrorBody(BaseModel):
    """The body of every refusal, in OpenAI's form."""

    error: ErrorDetail


class ImageInput(BaseModel):
    """One image, as a data URI, bare base64, or a URL on a host that the owner lists."""

    image: str = Field(validation_alias=AliasChoices("image", "bytes", "url"))


class TextInput(BaseModel):
    """One text, for a model with a text tower."""

    text: str


_TruncationWord = Literal["end", "start", "none", "END", "START", "NONE", "right", "left"]
Input = str | ImageInput | TextInput
NumberType = Literal["float", "int8", "uint8", "binary", "ubinary"]
"""What an embedding's values are. The last two are its signs, packed eight to a number."""
EmbeddingType = Literal[NumberType, "base64"]
"""A `NumberType`, or float32 values in base64."""

# What each of a request's fields that has several types may be.
_FORMS = {
    "input": "each image must be a string or {'image': ...}, and each text {'text': ...}",
    "modality": "it must be 'image' or 'text'",
    "embedding_type": "it must be just one of float, base64, int8, uint8, binary and ubinary",
    "truncate": "it must be true, false, 'end', 'start' or 'none'",
}


class EmbeddingsRequest(BaseModel):
    """The inputs to embed or classify, in the form of OpenAI's embeddings request.

    It also has the fields that Infinity, Jina and Voyage add to that form.
    """

    input: Input | Annotated[list[Input], Field(fail_fast=True)] = Field(
        description="One input or a list. Each is a string, {'image': ...} or {'text': ...}."
    )
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: int | None = None
    user: str | None = None
    modality: Literal["image"] | Literal["text"] | None = None
    output_dimension: int | None = Field(None, description="The same as dimensions.")
    normalized: bool | None = Field(None, validation_alias=AliasChoices("normalized", "normalize"))
    embedding_type: (
        EmbeddingType | Annotated[list[EmbeddingType], Field(min_length=1, max_length=1)] | None
    ) = None
    output_dtype: NumberType | None = None
    truncate: bool | _TruncationWord | None = Field(
        None, validation_alias=AliasChoices("truncate", "truncation")
    )
    max_tokens: PositiveInt | None = None

    @field_validator(*_FORMS, mode="wrap")
    @classmethod
    def _explain_the_forms(
        cls, value: object, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """Refuse an input with one message, where pydantic would give one for each form."""
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(_FORMS[str(info.field_name)]) from None


class Embedding(BaseModel):
    """One input's embedding, as numbers or as float32 in base64."""

    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class ImageCount(BaseModel):
    """The number of inputs in a request, as OpenAI's `usage`. An image or a text is one token."""

    prompt_tokens: int
    total_tokens: int


class EmbeddingsResponse(BaseModel):
    """The embeddings of a request's images, in the form of OpenAI's response."""

    object: Literal["list"] = "list"
    data: list[Embedding]
    model: str
    usage: ImageCount


class Classification(BaseModel):
    """One image's top class and class probabilities, as numbers or as float32 in base64."""

    object: Literal["classification"] = "classification"
    index: int
    label: str
    probabilities: list[float] | str


class ClassifyResponse(BaseModel):
    """The classifications of a request's images. `classes` gives the probabilities' order."""

    object: Literal["list"] = "list"
    data: list[Classification]
    classes: list[str]
    model: str
    usage: ImageCount


class Limits(BaseModel):
    """The most that the service accepts in one request, and in one image."""

    max_images: PositiveInt
    max_body_bytes: PositiveInt
    max_image_pixels: PositiveInt
    max_request_pixels: PositiveInt | None = None


class ModelCard(BaseModel):
    """The description of a served model.

    `dimension` is the length of an embedding, and `input_size` the side of the model's input in
    pixels. `revision` changes with the weights, the defences, and whatever else shapes the answers.
    """

    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "encoderguard"
    dimension: PositiveInt
    input_size: PositiveInt
    limits: Limits
    revision: str
    classes: list[str] | None = optional_field(description="Given if /v1/classify is served.")
    dimensions: list[int] | None = optional_field(description="Given if shorter ones are sold.")
    embeds_text: bool | None = optional_field(description="Given if texts are embedded too.")


class ModelList(BaseModel):
    """The served models, in the form of OpenAI's list."""

    object: Literal["list"] = "list"
    data: list[ModelCard] = Field(min_length=1)


class UsageDay(BaseModel):
    """The images and texts of one model that an account was charged for on one day, in UTC."""

    date: str
    model: str
    used: int


class Usage(BaseModel):
    """An account's use, in images. A limit that the account does not have is null.

    `remaining` is what the budget and this month's quota both allow. Only `days` is limited to the
    dates that were asked for.
    """

    budget: int | None
    used: int
    remaining: int | None
    monthly: int | None = None
    used_this_month: int = 0
    days: list[UsageDay] = []
