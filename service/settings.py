"""What the owner chooses when starting the service."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from encoderguard.errors import EncoderGuardError

Precision = Literal["auto", "fp32", "fp16", "int8"]
Runtime = Literal["auto", "onnx", "torch"]

DEFAULT_STATE = Path("~/.encoderguard/service")
DEFAULT_CACHE = Path("~/.cache/encoderguard")


@dataclass(frozen=True)
class EngineSettings:
    cache: Path = field(default_factory=DEFAULT_CACHE.expanduser)
    device: str = "auto"
    runtime: Runtime = "auto"
    precision: Precision = "auto"
    calibration: str | None = None
    threads: int | None = None
    max_batch: int | None = None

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
            raise EncoderGuardError("int8 and --engine onnx run on the CPU. Use --device cpu.")


@dataclass(frozen=True)
class Settings:
    model_name: str = "default"
    max_images: int = 256
    max_body_bytes: int = 1 << 27
    max_request_pixels: int = 1_000_000_000
    queue_images: int = 8192
    queue_bytes: int = 1 << 30
    lease_seconds: int = 30
    drain_seconds: int = 20

    def __post_init__(self) -> None:
        if self.queue_images < self.max_images:
            raise EncoderGuardError("--queue-images must be at least --max-images.")
        if self.queue_bytes < self.max_body_bytes:
            raise EncoderGuardError("--queue-bytes must be at least --max-body-bytes.")
