"""A registration's key, which is derived whenever it is needed and never stored."""

from arbitrator.needs import datasets_of
from arbitrator.registry import Records
from arbitrator.secret import Secret
from arbitrator.wire import Dataset, Registration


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
