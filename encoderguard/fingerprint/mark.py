"""Adding the mark to embeddings, and the secret record that defines the mark."""

import json
import logging
import stat
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from encoderguard.arrays import Floats
from encoderguard.embeddings import unit_rows
from encoderguard.encoders.identifying_answers import identifying_images
from encoderguard.errors import EncoderGuardError, reported_as, require_same_identity
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.settings import MAX_SLOTS, Key
from encoderguard.fingerprint.signs import common_signs, slot_signs
from encoderguard.storage.record_arrays import Array, require_shapes
from encoderguard.storage.records import Record, optional_field

logger = logging.getLogger(__name__)

_MAX_CACHED_SLOTS = 96  # Each takes up to half a megabyte.
_ADVICE = "Run `register` again, and keep the old file for claims on what was served under it."


class Marker:
    """Adds the mark of one basis, key and strength to embeddings, for any slot."""

    def __init__(self, basis: Basis, key: str, strength: float) -> None:
        self._basis, self._key = basis, key
        self._directions = basis.directions * np.float32(strength)
        self._common = np.zeros_like(basis.common_amplitudes)
        entries = basis.common_entries
        self._common[entries] = basis.common_amplitudes[entries] * common_signs(key, entries.sum())
        self._weights = lru_cache(_MAX_CACHED_SLOTS)(self._weights_of)

    def _weights_of(self, slot: int) -> Floats:
        """Return the amplitudes times the common and this slot's signs, features × directions."""
        weights, entries = self._common.copy(), self._basis.slot_entries
        signs = slot_signs(self._key, slot, entries.sum())
        weights[entries] = self._basis.slot_amplitudes[entries] * signs
        return weights

    def mark(self, embeddings: Floats, features: Floats, slot: int) -> Floats:
        """Return N×d embeddings with the slot's mark added, given their `Basis.features`."""
        marked = embeddings + features @ self._weights(slot) @ self._directions
        return unit_rows(marked) if self._basis.unit_length else marked


class Mark(Record):
    """All that the service needs to mark answers. It is the secret part of a registration."""

    description = "a registration's mark"
    newest_version = 3

    encoder_identity: str
    adapter_identity: str | None = optional_field()
    """The identity of the adapter that changes the answers before they are marked, if any."""
    identifying_answers: Array | None = optional_field(repr=False)
    """The encoder's answers to `identifying_images`, 3×d, before any adapter. From version 2."""
    from_api: bool | None = optional_field()
    """True if an API was registered. `encoder_identity` then hashes answers, and not weights."""
    slots: int = Field(ge=1, le=MAX_SLOTS)
    """How many slots the arbitrator can trace."""
    key: Key = Field(repr=False)
    strength: float = Field(gt=0)
    basis: Basis = Field(repr=False)
    registration: str = Field(default="", exclude=True)
    """The id of the registration that the mark was read from. It is not stored in the mark."""

    @model_validator(mode="after")
    def _can_identify_its_model(self) -> Self:
        if self.identifying_answers is not None:
            shape = len(identifying_images()), self.basis.dimension
            require_shapes(self, {"identifying_answers": shape})
        elif self.from_api:
            raise ValueError("the mark of an API needs identifying_answers")
        return self

    @classmethod
    def of_registration(cls, path: Path) -> Self:
        """Read the mark from a registration's file, and warn if anyone may read that file."""
        if not path.is_file():
            raise EncoderGuardError(f"There is no file {path}, which should be a registration.")
        with reported_as(EncoderGuardError, f"{path} is not a registration"):
            fields = json.loads(path.read_bytes())
            if not isinstance(fields, dict) or not str(fields.get("id")).startswith("registration"):
                raise ValueError("give the file that `register` wrote")
        if "mark" not in fields:
            raise EncoderGuardError(
                f"{path} has no fingerprint to serve. Run `register` again to get one. "
                "This registration stays claimable."
            )
        if path.stat().st_mode & stat.S_IROTH:
            logger.warning(f"Anyone on this machine can read the key in {path}. Use chmod 600.")
        mark = cls.parse(json.dumps(fields["mark"]).encode(), f"The mark in {path}")
        return mark.model_copy(update={"registration": fields["id"]})

    def require_made_for(self, encoder_identity: str, adapter_identity: str | None) -> None:
        """Refuse an encoder or an adapter other than the registered one.

        The arbitrator reads a mark against what was registered, and would miss it on anything else.
        """
        require_same_identity(
            "The registration", "encoder", self.encoder_identity, encoder_identity, _ADVICE
        )
        require_same_identity(
            "The registration", "adapter", self.adapter_identity, adapter_identity, _ADVICE
        )

    def marker(self) -> Marker:
        """Return a `Marker` that adds this mark to embeddings."""
        return Marker(self.basis, self.key, self.strength)
