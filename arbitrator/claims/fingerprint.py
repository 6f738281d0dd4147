"""A registration's fingerprint: deriving its key, and testing a suspect for its mark."""

from arbitrator.claims.probe_embeddings import ProbeEmbeddings
from arbitrator.context import Context
from arbitrator.schemas import Dataset, Registration
from arbitrator.secret import Secret
from arbitrator.storage.registry import PartyRecords
from arbitrator.storage.restores import entry_secret
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot, Tracing
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.detection.significance import find_mark, trace_slots
from encoderguard.fingerprint.sample import Sample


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
    context: Context, party: str, registration: Registration, probes: ProbeEmbeddings
) -> tuple[FingerprintOutcome, list[TracedSlot], Tracing]:
    """Test the suspect's embeddings of the probes for the mark, and trace the slots behind it."""
    commitment = registration.fingerprint
    assert commitment
    basis = context.uploads.basis(commitment.basis)
    images = probes.committed.views.originals[probes.rows]
    sample = Sample.of(images, probes.registered, basis.preprocessing)
    readings = take_readings(
        Evidence.of(basis, sample, probes.suspect, probes.adapted), commitment.readings
    )
    # The readings are fixed, and only now is the key derived.
    with context.registry.records(party) as records:
        key = derive_key(context.secret, records, registration)
    # The registration's tests share its level equally.
    test_level = registration.level / len(registration.tests)
    return (
        find_mark(readings.common, key, len(sample), test_level),
        *trace_slots(readings.slot, key, commitment.slots, registration.level),
    )
