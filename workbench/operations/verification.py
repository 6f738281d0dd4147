"""Checking offline what an arbitrator signed: a verdict with any annex, or a lodging's receipt."""

import json
from dataclasses import dataclass
from pathlib import Path

from arbitrator.lodgings.schemas import Lodging
from arbitrator.verdicts import signatures
from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict, verdict_file
from encoderguard.errors import EncoderGuardError
from workbench.operations.annex.proofs import LodgedName, check_annex
from workbench.operations.annex.record import ANNEX_FILE, Annex


@dataclass(frozen=True)
class VerifiedCase:
    """A verdict whose signature is valid, and what its annex proves."""

    verdict: Verdict
    names: list[LodgedName] | None
    """One for each account that the annex names, or None if no annex was checked."""

    @property
    def unproven_slots(self) -> list[int]:
        """The traced slots for which no lodged list confirms a name."""
        confirmed = {each.slot for each in self.names or () if each.status == "confirmed"}
        return [each.slot for each in self.verdict.traced or () if each.slot not in confirmed]


def verify_signed(given: Path, public_key: Path) -> VerifiedCase | Lodging:
    """Check a receipt, a verdict, or a verdict with its annex. Raise an error if any was altered.

    The annex is checked if `given` is the verdict's folder, or the annex itself.
    """
    key = signatures.read_public_key(public_key.read_bytes(), str(public_key))
    fields = set() if given.is_dir() else _field_names(given)
    if "root" in fields:
        return signatures.read_signed(Lodging, given.read_bytes(), key, str(given))
    is_annex = "slots" in fields
    path = given.with_name(VERDICT_FILE) if is_annex else verdict_file(given)
    verdict = signatures.verify(path.read_bytes(), key, str(path))
    annex = given if is_annex else given / ANNEX_FILE
    if not annex.exists():
        return VerifiedCase(verdict, None)
    names = check_annex(Annex.read(annex), verdict, str(annex))
    for each in names:
        if each.status == "contradicted":
            raise EncoderGuardError(f"{annex} names {each.account!r}. {each.sentence}")
    return VerifiedCase(verdict, names)


def _field_names(path: Path) -> set[str]:
    """Return the names in a JSON object's file, or none for a file that holds no such object."""
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return set()
    return set(fields) if isinstance(fields, dict) else set()
