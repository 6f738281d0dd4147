"""Registering an encoder with an arbitrator, and the file that the owner keeps."""

from typing import Any

from arbitrator.schemas import IssuedRegistration, Registration
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import MarkCost
from encoderguard.storage.records import optional


class RegistrationFile(Registration):
    """With a mark it is a secret: whoever reads it can remove the mark, or forge any slot's."""

    cost: MarkCost | None = optional()
    mark: Mark | None = optional(repr=False)

    def public_fields(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"mark"})


def registration_file(
    issued: IssuedRegistration, draft: FingerprintDraft | None
) -> RegistrationFile:
    fields = {name: value for name, value in issued if name != "key"}
    if not (draft and issued.key and issued.fingerprint):
        return RegistrationFile(**fields)
    mark, marked = draft.mark(
        issued.key, issued.encoder_identity, issued.adapter_identity, issued.fingerprint.slots
    )
    return RegistrationFile(**fields, cost=draft.cost(marked), mark=mark)
