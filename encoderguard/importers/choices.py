"""The settings that a checkpoint cannot tell, and the questions that an import asks about them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.preprocessing import Preprocessing

# The MEAN/STD that each name for `--normalisation` stands for.
NORMALISATIONS = {
    "imagenet": "0.485,0.456,0.406/0.229,0.224,0.225",
    "none": "0/1",
    "half": "0.5/0.5",
    "cifar10": "0.4914,0.4822,0.4465/0.247,0.2435,0.2616",
    "cifar10-narrow": "0.4914,0.4822,0.4465/0.2023,0.1994,0.201",
    "cifar100": "0.5071,0.4865,0.4409/0.2673,0.2564,0.2762",
    "clip": "0.48145466,0.4578275,0.40821073/0.26862954,0.26130258,0.27577711",
    "0-255": f"0/{1 / 255}",
}
# Common ratios of `input_size` to `resize`: the usual one, timm's others, and torchvision's.
_CROP_SHARES = (0.875, 0.9, 0.95, 0.965)
_MAX_UNCROPPED_SIZE = 96  # Models for small images take them whole.


@dataclass(frozen=True)
class Question:
    """A setting that an import needs, with the values that it may have."""

    field: str
    """The name of the setting in `Choices`."""
    candidates: Sequence[Any]
    """The values to try, with the most usual first."""
    hint: str | None = None
    """The advice with which to ask the user, or None if the first candidate may be assumed."""


@dataclass(frozen=True)
class Choices:
    """The settings of an import. Each is the flag of the same name, or None while it is open."""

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
    feature_axis: str | None = None
    leading_tokens: int | None = None

    def answered(self) -> dict[str, Any]:
        """Return the settings that are not open, by name."""
        return {field: value for field, value in asdict(self).items() if value is not None}

    def preprocessing_questions(
        self, *, like_transformers: bool, normalisation: Question | None = None
    ) -> Iterator[Question]:
        """Yield the questions about normalising, scaling and cropping to the chosen input size.

        With `like_transformers`, the crop is assumed to be rounded as transformers rounds it.
        `normalisation` replaces the usual question, for a model that shows its input's range.
        """
        assert self.input_size is not None
        hint = (
            f"{', '.join(NORMALISATIONS)}, or MEAN/STD; none gives pixels from 0 to 1, "
            "and MoCo, SimSiam and DINO use imagenet"
        )
        yield normalisation or Question("normalisation", list(NORMALISATIONS), hint)
        size = self.input_size
        yield Question("squash", [False, True])
        is_whole = self.squash or size <= _MAX_UNCROPPED_SIZE or size > 384
        cropped = [math.floor(size / share) for share in _CROP_SHARES]
        yield Question("resize", [size, *cropped] if is_whole else [*cropped, size])
        yield Question("interpolation", ["bicubic", "bilinear", "torch-bicubic", "torch-bilinear"])
        roundings = ["down", "nearest"] if like_transformers else ["nearest", "down"]
        yield Question("crop_rounding", roundings)

    def without_preprocessing(self) -> Self:
        """Return the choices with the preprocessing left open, apart from the input size."""
        fields = ("normalisation", "squash", "resize", "interpolation", "crop_rounding")
        return replace(self, **dict.fromkeys(fields))

    def preprocessing(self) -> Preprocessing:
        """Return the preprocessing that the choices describe, or raise `EncoderError`."""
        text = NORMALISATIONS.get(self.normalisation or "", self.normalisation or "")
        try:
            mean, std = ([float(value) for value in half.split(",")] for half in text.split("/"))
        except ValueError:
            raise EncoderError(
                f"--normalisation {text!r} is not one of {', '.join(NORMALISATIONS)}, "
                "nor MEAN/STD, such as 0.5,0.4,0.3/0.2,0.2,0.2."
            ) from None
        with reported_as(EncoderError, "The preprocessing flags are not valid"):
            return Preprocessing(
                input_size=self.input_size,
                resize=self.resize,
                resize_mode="squash" if self.squash else "shorter_side",
                interpolation=self.interpolation,
                crop_rounding=self.crop_rounding,
                mean=mean * 3 if len(mean) == 1 else mean,
                std=std * 3 if len(std) == 1 else std,
            )


def as_flag(field: str, value: object) -> str:
    """Return a choice as the user would type it, such as `--input-size 224` or `--no-squash`."""
    name = field.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name} {value}"
