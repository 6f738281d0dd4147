"""A registration's fingerprint: deriving its key, and testing a suspect for its mark."""

from arbitrator.claims.readings import ShownOutputs, read_shown_outputs
from arbitrator.context import Context
from arbitrator.schemas import Dataset, Registration
from arbitrator.secret import Secret
from arbitrator.storage.registry import PartyRecords
from arbitrator.storage.restores import entry_secret
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot, Tracing
from encoderguard.fingerprint.detection.significance import find_mark, trace_slots
from encoderguard.progress import Progress


def derive_key(secret: Secret, records: PartyRecords, registration: Registration) -> str:
    """Derive the fingerprint's key from the arbitrator's secret and all that the owner committed.

    The key depends on the whole commitment. So even if an old copy of the registry is put back by
    hand and a `number` comes up again, an owner cannot commit anything new to a key it has seen.
    """
    image_hashes = [records.get(Dataset, each).sha256 for each in records.dataset_ids(registration)]
    commitment = registration.fingerprint
    assert registration.number
    salted = entry_secret(
        secret, records.restores(), records.party, Registration, registration.number
    )
    return salted.derive(
        "fingerprint",
        records.party,
        registration.number,
        registration.encoder_identity,
        registration.basis_sha256,
        image_hashes,
        commitment and [commitment.slots, commitment.readings],
        *filter(None, [registration.adapter_identity, registration.shadow_identities]),
    ).key


def run_fingerprint_test(
    context: Context,
    party: str,
    registration: Registration,
    shown: ShownOutputs,
    tests: int,
    progress: Progress,
) -> tuple[FingerprintOutcome, list[TracedSlot], Tracing]:
    """Test a suspect's outputs for the mark, and trace the slots behind it.

    `tests` is the number of tests that decide the claim, which share its level equally.
    """
    commitment = registration.fingerprint
    assert commitment
    readings = read_shown_outputs(context, registration, shown, progress)
    # The readings are fixed, and only now is the key derived.
    with context.registry.records(party) as records:
        key = derive_key(context.secret, records, registration)
    return (
        find_mark(readings.common, key, shown.outputs.images, registration.level / tests),
        *trace_slots(readings.slot, key, commitment.slots, registration.level),
    )
