"""Comparing two encoders, and dataset inference on the caller's own split. Neither is a verdict."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import encoderguard
from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import Inference, InferenceSettings
from encoderguard.errors import EncoderGuardError
from encoderguard.run_options import RunOptions
from encoderguard.similarity.embedding_files import load_embeddings
from encoderguard.similarity.scores import Similarity


def is_embeddings_file(name: str) -> bool:
    """Return whether one side of a comparison is a `.npy` file, and so is not an encoder."""
    return name.lower().endswith(".npy")


def compare_encoders(
    first: str, second: str, data: str | None, *, client: ArbitratorClient | None, run: RunOptions
) -> Similarity:
    """Score how alike two encoders are, at the arbitrator of `client` or else locally.

    Each of the two names an encoder, as `load_encoder` takes it. Without a `client`, either may
    instead be a `.npy` file of its embeddings of `data`.
    """
    names = first, second
    files = [name for name in names if is_embeddings_file(name)]
    if len(files) == 1 and data is None:
        raise EncoderGuardError("Give --data: the images that the .npy file holds embeddings of.")
    images = None
    if len(files) < 2:
        images = encoderguard.load_images(
            "sample" if data is None else data, skip_unreadable=run.skip_unreadable
        )
    load_encoder = partial(encoderguard.load_encoder, device=run.device)
    if client and images:
        victim, suspect = map(load_encoder, names)
        return client.compare(victim, suspect, images, seed=run.seed, progress=run.progress)
    a, b = (load_embeddings(Path(name)) if name in files else load_encoder(name) for name in names)
    return encoderguard.compare(a, b, images, seed=run.seed, progress=run.progress)


def run_inference(
    suspect: str,
    members: str,
    held_out: str,
    settings: InferenceSettings,
    *,
    references: Sequence[str],
    client: ArbitratorClient | None,
    run: RunOptions,
) -> Inference:
    """Test whether a suspect knows the members, at the arbitrator of `client` or else locally."""
    from arbitrator.dataset_inference.inference import infer  # Here, since it imports torch.

    sides = (
        encoderguard.load_images(members, skip_unreadable=run.skip_unreadable),
        encoderguard.load_images(held_out, skip_unreadable=run.skip_unreadable),
    )
    encoder, *others = (
        encoderguard.load_encoder(name, device=run.device) for name in (suspect, *references)
    )
    inference = client.infer if client else partial(infer, device=run.device)
    return inference(
        encoder, *sides, settings, references=others, seed=run.seed, progress=run.progress
    )
