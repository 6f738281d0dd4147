"""The fingerprint test of one claim."""

from arbitrator.claims.plain_embeddings import PlainAnswers
from arbitrator.context import Context
from arbitrator.schemas import Dataset, Registration
from arbitrator.secret import Secret
from arbitrator.storage.datasets import datasets_of
from arbitrator.storage.registry import Records
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.key_tests import find_mark, trace_slots
from encoderguard.fingerprint.detection.outcomes import FingerprintOutcome, TracedSlot, Tracing
from encoderguard.fingerprint.detection.readings import take_readings
from encoderguard.fingerprint.sample import Sample


def key_of(secret: Secret, party: str, records: Records, registration: Registration) -> str:
    """Of everything committed, so that not even a restored database could show a key early."""
    images = [records.get(Dataset, each).sha256 for each in datasets_of(records, registration)]
    terms = registration.fingerprint
    return secret.derive(
        "fingerprint",
        party,
        registration.number,
        registration.encoder_identity,
        registration.basis_sha256,
        images,
        terms and [terms.slots, terms.readings],
        *filter(None, [registration.adapter_identity]),
    ).key


def examine_for_mark(
    office: Context, party: str, registration: Registration, answers: PlainAnswers
) -> tuple[FingerprintOutcome, list[TracedSlot], Tracing]:
    terms = registration.fingerprint
    assert terms
    basis = office.uploads.basis(terms.basis)
    images = answers.exhibit.views.originals[answers.rows]
    probes = Sample.of(images, answers.registered, basis.preprocessing)
    readings = take_readings(
        Evidence.of(basis, probes, answers.suspect, answers.adapted), terms.readings
    )
    # The readings are fixed, and only now is the key derived.
    with office.registry.records(party) as records:
        key = key_of(office.secret, party, records, registration)
    share = registration.level / len(registration.tests)
    return (
        find_mark(readings.common, key, len(probes), share),
        *trace_slots(readings.slot, key, terms.slots, registration.level),
    )
