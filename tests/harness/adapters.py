"""An adapter without its training."""

import numpy as np

from encoderguard import load_images
from encoderguard.defences.emma.adapter import Adapter


def adapter_for(encoder, seed=0, *, unit_length=False):
    """Its change is about as large as the embeddings' spread."""
    clean, random = encoder.embed(load_images("sample[:64]")), np.random.default_rng(seed)
    hidden = random.normal(size=(clean.shape[1], 8))
    hidden /= (clean @ hidden).std(axis=0)
    return Adapter(
        encoder_identity=encoder.identity,
        unit_length=unit_length,
        hidden=hidden,
        hidden_bias=-clean.mean(axis=0) @ hidden,
        output=random.normal(size=hidden.T.shape) * clean.std(axis=0).mean() / 2,
        output_bias=clean.mean(axis=0),
    )
