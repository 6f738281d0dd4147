"""What a checkpoint cannot tell, and how the user says it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing

NORMALISATIONS = {
    "imagenet": "0.485,0.456,0.406/0.229,0.224,0.225",
    "none": "0/1",
    "half": "0.5/0.5",
    "cifar10": "0.4914,0.4822,0.4465/0.247,0.2435,0.2616",
    "cifar10-narrow": "0.4914,0.4822,0.4465/0.2023,0.1994,0.201",
    "cifar100": "0.5071,0.4865,0.4409/0.2673,0.2564,0.2762",
    "clip": "0.48145466,0.4578275,0.40821073/0.26862954,0.26130258,0.27577711",
}
_CROP_SHARES = (0.875, 0.9, 0.95, 0.965)  # The usual one, timm's others, and torchvision's.
_LARGEST_UNCROPPED = 96  # Models for small images take them whole.


@dataclass(frozen=True)
class Choices:
    """Each field is the flag of that name, and None if it is open."""

    arch: str | None = None
    prefix: str | None = None
    input_size: int | None = None
    pool: str | None = None
    normalisation: str | None = None
    resize: int | None = None
    squash: bool | None = None
    interpolation: str | None = None
    crop_rounding: str | None = None
    stem_padding: int | None = None
    max_pool: bool | None = None
    depth: int | None = None
    attention_heads: int | None = None
    position_scaling: str | None = None
    head: str | None = None
    head_activation: str | None = None
    unit_length: bool | None = None
    onnx_output: str | None = None


@dataclass(frozen=True)
class Question:
    """Unless it has a `hint` to ask with, its first candidate is usual enough to assume."""

    field: str
    candidates: Sequence[Any]
    hint: str | None = None


def as_flag(field: str, value: object) -> str:
    name = field.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name} {value}"


def preprocessing_questions(choices: Choices, *, like_transformers: bool) -> Iterator[Question]:
    """After the input size has been chosen."""
    assert choices.input_size is not None
    hint = f"{', '.join(NORMALISATIONS)}, or MEAN/STD; MoCo, SimSiam and DINO use imagenet"
    yield Question("normalisation", list(NORMALISATIONS), hint)
    size = choices.input_size
    yield Question("squash", [False, True])
    is_whole = choices.squash or size <= _LARGEST_UNCROPPED or size > 384
    cropped = [math.floor(size / share) for share in _CROP_SHARES]
    yield Question("resize", [size, *cropped] if is_whole else [*cropped, size])
    yield Question("interpolation", ["bicubic", "bilinear"])
    yield Question(
        "crop_rounding", ["down", "nearest"] if like_transformers else ["nearest", "down"]
    )


def without_preprocessing(choices: Choices) -> Choices:
    return replace(
        choices,
        normalisation=None,
        squash=None,
        resize=None,
        interpolation=None,
        crop_rounding=None,
    )


def preprocessing_of(choices: Choices) -> Preprocessing:
    text = NORMALISATIONS.get(choices.normalisation or "", choices.normalisation or "")
    try:
        mean, std = ([float(value) for value in half.split(",")] for half in text.split("/"))
    except ValueError:
        raise EncoderError(
            f"--normalisation {text!r} is not one of {', '.join(NORMALISATIONS)}, "
            "nor MEAN/STD, such as 0.5,0.4,0.3/0.2,0.2,0.2."
        ) from None
    with reported_as(EncoderError, "The preprocessing flags do not fit"):
        return Preprocessing.model_validate(
            {
                "input_size": choices.input_size,
                "resize": choices.resize,
                "resize_mode": "squash" if choices.squash else "shorter_side",
                "interpolation": choices.interpolation,
                "crop_rounding": choices.crop_rounding,
                "mean": mean * 3 if len(mean) == 1 else mean,
                "std": std * 3 if len(std) == 1 else std,
            }
        )
