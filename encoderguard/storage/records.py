"""JSON files that carry their format's version."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import write_atomically


class Frozen(BaseModel):
    """An immutable value that refuses fields it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def optional(**limits: Any) -> Any:
    """A field that is left out while it is None, so that older records keep their bytes."""
    return Field(None, exclude_if=lambda value: value is None, **limits)


class _Versioned(BaseModel):
    format_version: PositiveInt


class Record(Frozen):
    """A stored format. A subclass raises `newest_version` when it changes."""

    description: ClassVar[str]
    newest_version: ClassVar[int] = 1
    error_type: ClassVar[type[EncoderGuardError]] = EncoderGuardError

    format_version: int = 1

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        with reported_as(cls.error_type, f"{name} is not {cls.description}"):
            fields = json.loads(content)
            if not isinstance(fields, dict) or "format_version" not in fields:
                raise ValueError("it has no format_version")
            # Checked first, since a later format may have fields that this one refuses.
            found = _Versioned.model_validate(fields).format_version
            check_version(name, found, cls.newest_version, cls.error_type)
            return cls.model_validate(fields)

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise cls.error_type(f"There is no file {path}, which should be {cls.description}.")
        return cls.parse(path.read_bytes(), str(path))

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode() + b"\n"

    def write(self, path: Path, *, mode: int = 0o666) -> None:
        write_atomically(path, self.to_bytes(), mode=mode)


def check_version(
    name: str, found: int, newest: int, error: type[EncoderGuardError] = EncoderGuardError
) -> None:
    if found > newest:
        raise error(
            f"{name} has format version {found}, and this release reads up to {newest}. "
            "Upgrade EncoderGuard."
        )


def canonical_json(value: Any) -> bytes:
    """The one spelling of a value that is hashed: sorted keys, no spaces, ASCII."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def canonical_hash(value: Any) -> str:
    return hashlib.sha256(canonical_json(value)).hexdigest()
