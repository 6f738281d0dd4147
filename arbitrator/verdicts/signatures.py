"""Ed25519 signatures on verdicts and on lodgings' receipts, and checking one offline."""

import hashlib
import json
import re
from typing import Any, ClassVar, Protocol, Self, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from arbitrator.secret import Secret
from arbitrator.verdicts.verdict import Verdict
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.records import canonical_json


class _Signable(Protocol):
    """A `Record` that has the fields for a signature."""

    kind: ClassVar[str]
    description: ClassVar[str]

    @property
    def public_key_sha256(self) -> str | None: ...
    @property
    def signature(self) -> str | None: ...
    @classmethod
    def parse(cls, content: bytes, name: str) -> Self: ...
    def model_copy(self, *, update: dict[str, Any]) -> Self: ...
    def model_dump_json(self) -> str: ...


Signed = TypeVar("Signed", bound=_Signable)


def _key_sha256(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()


def _whole_floats_as_ints(value: Any) -> Any:
    """Replace 1.0 by 1 throughout a JSON value.

    Other programs write whole numbers that way, which changes nothing that a verdict says.
    """
    if isinstance(value, dict):
        return {key: _whole_floats_as_ints(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _signed_bytes(kind: str, fields: dict[str, Any]) -> bytes:
    """Return what is signed. It starts with the kind, so no record can pass for another kind."""
    unsigned = {key: value for key, value in fields.items() if key != "signature"}
    return f"EncoderGuard {kind}\n".encode() + canonical_json(_whole_floats_as_ints(unsigned))


class Signer:
    """Signs records with a key that is derived from the arbitrator's secret."""

    def __init__(self, secret: Secret) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(
            bytes.fromhex(secret.derive("signing").key)
        )
        public = self._key.public_key()
        self.public_key_sha256 = _key_sha256(public)
        self.public_pem = public.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    def sign(self, record: Signed) -> Signed:
        """Return the record with the public key's hash, and a signature over every other field."""
        named = record.model_copy(update={"public_key_sha256": self.public_key_sha256})
        signature = self._key.sign(_signed_bytes(record.kind, json.loads(named.model_dump_json())))
        return named.model_copy(update={"signature": signature.hex()})


def read_public_key(pem: bytes, name: str) -> Ed25519PublicKey:
    """Parse an Ed25519 public key from PEM. `name` is what an error calls the file."""
    context = f"{name} is not an arbitrator's public key, as GET /v1/public-key gives it"
    with reported_as(EncoderGuardError, context):
        key = serialization.load_pem_public_key(pem.decode(json.detect_encoding(pem)).encode())
        if not isinstance(key, Ed25519PublicKey):
            raise ValueError("it is not Ed25519")
    return key


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dictionary of a JSON object's pairs, and refuse a key that appears twice.

    A person would believe the first of two equal keys, and a parser the last.
    """
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("it gives a field twice")
    return fields


def verify(content: bytes, key: Ed25519PublicKey, name: str) -> Verdict:
    """Return the verdict in a file's `content`, or raise an error unless `key` signed it."""
    if Verdict.parse(content, name).signature is None:
        raise EncoderGuardError(f"{name} has no signature. File the claim again to get one.")
    return read_signed(Verdict, content, key, name)


def read_signed(kind: type[Signed], content: bytes, key: Ed25519PublicKey, name: str) -> Signed:
    """Return the record in a file's `content`, or raise an error unless `key` signed it.

    The signature is checked against the file's own fields, so that no default can stand in for one
    that was removed. `name` is what an error calls the file.
    """
    record = kind.parse(content, name)
    with reported_as(EncoderGuardError, f"{name} is not {kind.description}"):
        fields = json.loads(content, object_pairs_hook=_refuse_repeated_keys)
        message, signature = _signed_bytes(kind.kind, fields), record.signature or ""
    if record.public_key_sha256 != _key_sha256(key):
        raise EncoderGuardError(f"{name} was altered, or was not signed with this public key.")
    try:
        if not re.fullmatch(r"[0-9a-f]{128}", signature):
            raise InvalidSignature
        key.verify(bytes.fromhex(signature), message)
    except InvalidSignature:
        raise EncoderGuardError(f"{name} was altered: its signature does not fit it.") from None
    return record
