"""Fingerprints made without an arbitrator."""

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


def mark_for(encoder, sample, key=KEY, slots=1000):
    basis = fit_basis(sample, encoder.spec.preprocessing, 0)
    strength, _ = strongest_mark(basis, key, sample, QualityLimits())
    return Mark(
        encoder_identity=encoder.identity, slots=slots, key=key, strength=strength, basis=basis
    )


def marked(mark, sample, slot):
    features = mark.basis.features(sample.embeddings, sample.thumbnails)
    return mark.marker().mark(sample.embeddings, features, slot)
