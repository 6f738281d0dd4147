"""The options that the owner chooses when starting the service."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from encoderguard.api.routes import RemoteFormat
from encoderguard.errors import EncoderGuardError

Precision = Literal["auto", "fp32", "fp16", "int8"]
Runtime = Literal["auto", "onnx", "torch"]

DEFAULT_MODEL = "default"
"""The name of a model that was given none, by which customers also reach the first model."""
DEFAULT_STATE = Path("~/.encoderguard/service")
DEFAULT_CACHE = Path("~/.cache/encoderguard")


@dataclass(frozen=True)
class EngineSettings:
    """How the encoder is run. The fields are `serve`'s options, and `runtime` is `--engine`."""

    cache: Path = field(default_factory=DEFAULT_CACHE.expanduser)
    """The folder where exported and quantised models are kept."""
    device: str = "auto"
    runtime: Runtime = "auto"
    precision: Precision = "auto"
    calibration: str | None = None
    """The images that int8 is calibrated on, as `load_images` takes them."""
    threads: int | None = None
    """The number of cores to use, or None for all that a container's CPU quota allows."""
    max_batch: int | None = None
    """The most images in one run of the encoder, or None to choose by a trial."""
    skip_unreadable: bool = False
    """Whether calibration images that cannot be read are left out."""
    fast_jpeg: bool = False
    """Whether large JPEGs are scaled down as they are decoded, which changes answers slightly."""
    fixed_int8_scales: bool = False
    """Whether a transformer gets the fixed scales with which marks of version 1 were served."""

    def __post_init__(self) -> None:
        if self.precision == "int8" and self.calibration is None:
            raise EncoderGuardError(
                "--precision int8 needs --calibration DATA: about 100 images like your customers'."
            )
        if self.precision != "int8" and self.calibration is not None:
            raise EncoderGuardError("--calibration is for --precision int8. Give both or neither.")
        if (self.runtime, self.precision) in (("torch", "int8"), ("onnx", "fp16")):
            raise EncoderGuardError(
                f"--engine {self.runtime} cannot run in {self.precision}. Leave out --engine."
            )
        if self.device not in ("auto", "cpu") and (
            self.precision == "int8" or self.runtime == "onnx"
        ):
            raise EncoderGuardError(
                "int8 and --engine onnx run on the CPU. Use --device cpu, or leave them out. "
                "An ONNX bundle needs no --engine to run on a GPU."
            )


@dataclass(frozen=True)
class UpstreamSettings:
    """The server that a gateway stands in front of. The fields are `serve`'s options."""

    url: str
    format: RemoteFormat = "encoderguard"
    model: str | None = None
    key: str | None = field(default=None, repr=False)
    connections: int = 16
    """The most requests that are open at once."""
    max_batch: int = 32
    """The most inputs in one request."""


@dataclass(frozen=True)
class Settings:
    """The limits on requests, on the queue and on waiting, which all models share."""

    max_images: int = 256
    max_body_bytes: int = 1 << 27
    max_request_pixels: int = 1_000_000_000
    queue_images: int = 8192
    """The most images that all open requests may hold together."""
    queue_bytes: int = 1 << 30
    """The most bytes that the bodies of all open requests may have together."""
    lease_seconds: int = 30
    """How long a reservation lasts if it is not renewed, as when its replica dies."""
    drain_seconds: int = 20
    """How long open requests may go on after the service is told to stop."""

    def __post_init__(self) -> None:
        if self.queue_images < self.max_images:
            raise EncoderGuardError("--queue-images must be at least --max-images.")
        if self.queue_bytes < self.max_body_bytes:
            raise EncoderGuardError("--queue-bytes must be at least --max-body-bytes.")
