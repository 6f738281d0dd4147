"""Collecting a model's answers to the probes, which a registration commits in place of weights."""

import numpy as np

from arbitrator.client import ProbeAnswers
from arbitrator.limits import MAX_VIEW_SIZE
from encoderguard.api.remote_images import MIN_SIDE
from encoderguard.encoders.encoder import Encoder
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size
from encoderguard.progress import Progress, as_stage
from workbench.operations.model_api import ModelApi


def answer_probes(
    model: Encoder | ModelApi,
    images: ImageSet,
    draft: FingerprintDraft | None,
    progress: Progress,
) -> tuple[ImageSet, ProbeAnswers]:
    """Return the distinct squares that a suspect will be shown, and the model's answers to them.

    The squares are uploaded in place of the images, so both models see the very same pixels. An
    image that is such a square already is not embedded again, if the draft has its answer.
    """
    side = max(MIN_SIDE, fitting_input_size(images, MAX_VIEW_SIZE))
    cropping = as_stage(progress, "Cropping the probes")
    pixels = Preprocessing.square(side).prepare_all(images, cropping)
    squares = ImageSet.from_array(pixels, name="the probes")
    distinct = squares.distinct()
    known = dict(zip(draft.hashes, draft.sample.embeddings, strict=True)) if draft else {}
    if missing := {digest: index for digest, index in distinct.items() if digest not in known}:
        embedding = as_stage(progress, "Embedding the probes")
        answers = model.embed(squares.select(list(missing.values())), embedding)
        known |= zip(missing, answers, strict=True)
    embeddings = np.stack([known[digest] for digest in distinct])
    return squares.select(list(distinct.values())), ProbeAnswers(embeddings, side)
