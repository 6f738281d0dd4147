"""The fingerprint test of one claim."""

from arbitrator.fingerprint.evidence import Evidence
from arbitrator.fingerprint.keys import key_of
from arbitrator.fingerprint.readings import read
from arbitrator.fingerprint.results import FingerprintOutcome, TracedSlot, Tracing
from arbitrator.fingerprint.scoring import find_mark, trace
from arbitrator.office import Office
from arbitrator.plain_answers import PlainAnswers
from arbitrator.wire import Registration
from encoderguard.fingerprint.sample import Sample


def examine_for_mark(
    office: Office, party: str, registration: Registration, answers: PlainAnswers
) -> tuple[FingerprintOutcome, list[TracedSlot], Tracing]:
    terms = registration.fingerprint
    assert terms
    basis = office.uploads.basis(terms.basis)
    images = answers.exhibit.views.originals[answers.rows]
    probes = Sample.of(images, answers.registered, basis.preprocessing)
    readings = read(Evidence.of(basis, probes, answers.suspect, answers.adapted), terms.readings)
    # The readings are fixed, and only now is the key derived.
    with office.registry.records(party) as records:
        key = key_of(office.secret, party, records, registration)
    share = registration.level / len(registration.tests)
    return (
        find_mark(readings.common, key, len(probes), share),
        *trace(readings.slot, key, terms.slots, registration.level),
    )
