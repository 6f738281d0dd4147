"""Records: JSON files that carry their format's version. Also the hashing of JSON values."""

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


def optional_field(**limits: Any) -> Any:
    """Declare a field that is left out of the JSON while it is None.

    A record that does not use the field keeps the bytes that it had before the field was added.
    `limits` go to pydantic's `Field`.
    """
    return Field(None, exclude_if=lambda value: value is None, **limits)


class _Versioned(BaseModel):
    format_version: PositiveInt


class Record(Frozen):
    """The base of every stored JSON format. A change to a format increases `newest_version`."""

    description: ClassVar[str]
    """What error messages call such a file, as in "x.json is not a registration"."""
    newest_version: ClassVar[int] = 1
    """The highest `format_version` that this release can read."""
    error_type: ClassVar[type[EncoderGuardError]] = EncoderGuardError
    """The error that is raised for a file that is missing, damaged or too new."""

    format_version: int = 1

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        """Parse a file's bytes as this record. `name` is what an error calls the file."""
        with reported_as(cls.error_type, f"{name} is not {cls.description}"):
            fields = json.loads(content)
            if not isinstance(fields, dict) or "format_version" not in fields:
                raise ValueError("it has no format_version")
            # The version is checked first, since a later one may have fields that this one refuses.
            found = _Versioned.model_validate(fields).format_version
            check_version(name, found, cls.newest_version, cls.error_type)
            return cls.model_validate(fields)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read this record from a file."""
        if not path.is_file():
            raise cls.error_type(f"There is no file {path}, which should be {cls.description}.")
        return cls.parse(path.read_bytes(), str(path))

    def to_bytes(self) -> bytes:
        """Return the record as the indented JSON that is stored."""
        return self.model_dump_json(indent=2).encode() + b"\n"

    def write(self, path: Path, *, mode: int = 0o666) -> None:
        """Write the record to `path` atomically, with the permissions `mode`."""
        write_atomically(path, self.to_bytes(), mode=mode)


def check_version(
    name: str, found: int, newest: int, error: type[EncoderGuardError] = EncoderGuardError
) -> None:
    """Refuse the file `name` if its format's version is newer than this release can read."""
    if found > newest:
        raise error(
            f"{name} has format version {found}, and this release reads up to {newest}. "
            "Upgrade EncoderGuard."
        )


def canonical_json(value: Any) -> bytes:
    """Return a value's JSON in the one spelling that is hashed: sorted keys, no spaces, ASCII."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def canonical_hash(value: Any) -> str:
    """Return the SHA-256 of a value's canonical JSON, in hexadecimal."""
    return hashlib.sha256(canonical_json(value)).hexdigest()
