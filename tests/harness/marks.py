"""Fingerprints made without an arbitrator."""

import json

from encoderguard import load_images
from encoderguard.fingerprint.basis_fit import fit_basis
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.settings import QualityLimits
from encoderguard.fingerprint.strength import strongest_mark

KEY = "5a" * 32


def sample_of(encoder, data):
    images = load_images(data)
    return Sample.of(images, encoder.embed(images), encoder.spec.preprocessing)


def mark_for(encoder, sample, key=KEY, slots=1000, embedding_only=False):
    basis = fit_basis(sample, encoder.spec.preprocessing, 0, embedding_only=embedding_only)
    strength, _ = strongest_mark(basis, key, sample, QualityLimits())
    return Mark(
        format_version=3,
        encoder_identity=encoder.identity,
        slots=slots,
        key=key,
        strength=strength,
        basis=basis,
    )


def marked(mark, sample, slot):
    features = mark.basis.features(sample.embeddings, sample.thumbnails)
    return mark.marker().mark(sample.embeddings, features, slot)


def write_registration(mark, folder):
    path = folder / "registration.json"
    path.write_text(json.dumps({"id": "registration_1", "mark": json.loads(mark.to_bytes())}))
    path.chmod(0o600)
    return path
