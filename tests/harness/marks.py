"""Fingerprints made without an arbitrator."""

from encoderguard import load_images
from encoderguard.fingerprint.fitting import fit_basis
from encoderguard.fingerprint.marking import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.strength import strongest
from encoderguard.fingerprint.terms import Allowance

KEY = "5a" * 32


def sample_of(encoder, data):
    images = load_images(data)
    return Sample.of(images, encoder.embed(images), encoder.spec.preprocessing)


def mark_for(encoder, sample, key=KEY, slots=1000):
    basis = fit_basis(sample, encoder.spec.preprocessing, 0)
    strength, _ = strongest(basis, key, sample, Allowance())
    return Mark(
        encoder_identity=encoder.identity, slots=slots, key=key, strength=strength, basis=basis
    )


def marked(mark, sample, slot):
    features = mark.basis.features(sample.embeddings, sample.thumbnails)
    return mark.marker().mark(sample.embeddings, features, slot)
