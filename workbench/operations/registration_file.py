"""The file that an owner keeps of a registration, which holds the mark's secret key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from arbitrator.schemas import IssuedRegistration, Registration
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.outlook import Outlook, relative_strength
from encoderguard.fingerprint.settings import MAX_PROBES, MarkCost
from encoderguard.storage.records import optional_field


class RegistrationFile(Registration):
    """The owner's copy of a registration.

    With a mark it is a secret: whoever reads it can remove the mark, or forge any slot's mark.
    """

    cost: MarkCost | None = optional_field()
    shadow_sources: list[str] | None = optional_field()
    """Where `check` finds the shadow panel's backbones: `hf:` names or absolute paths, in order."""
    mark: Mark | None = optional_field(repr=False)
    outlook: Outlook | None = Field(default=None, exclude=True)
    """What the mark can be expected to prove. It is known at registration, and is not stored."""

    @classmethod
    def of(
        cls,
        issued: IssuedRegistration,
        draft: FingerprintDraft | None,
        shadows: Sequence[str | Path] = (),
        probes: int = MAX_PROBES,
    ) -> Self:
        """Complete the fingerprint's draft, if there is one, with the key that was issued.

        `shadows` are the ENCODER arguments from which the committed backbones were loaded.
        `probes` is the number of probes, which matters if it is below that of the draft's images.
        """
        fields = {name: value for name, value in issued if name != "key"}
        fields["shadow_sources"] = list(map(_from_any_folder, shadows)) or None
        if not (draft and issued.key and issued.fingerprint):
            return cls(**fields)
        # The arbitrator may know only the answers' hash, and `serve` checks an encoder's weights.
        identity = draft.encoder_identity or issued.encoder_identity
        mark, marked = draft.mark(
            issued.key, identity, issued.adapter_identity, issued.fingerprint.slots
        )
        strength = relative_strength(mark.strength, draft.sample.embeddings)
        outlook = Outlook.of(strength, min(probes, len(draft.sample)), issued.level)
        return cls(**fields, cost=draft.cost(marked), mark=mark, outlook=outlook)

    def public_fields(self) -> dict[str, Any]:
        """Return the fields that are safe to print: all but the mark, of which only its kind."""
        fields = self.model_dump(mode="json", exclude={"mark"})
        if basis := self.mark and self.mark.basis:
            fields |= {"basis_version": basis.format_version, "needs_images": basis.needs_images}
        if self.outlook:
            fields["outlook"] = self.outlook.model_dump()
        return fields


def _from_any_folder(encoder: str | Path) -> str:
    """Return an ENCODER argument that names the same encoder whatever the current folder is."""
    name = str(encoder)
    return name if name.startswith("hf:") else str(Path(name).expanduser().resolve())
