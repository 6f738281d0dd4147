"""The embeddings of probes by a registration's models: its encoder, its adapter and its shadows.

An uploaded model's embeddings are stored, so that it runs once for the same probes however many
suspects there are.
"""

import hashlib
from collections.abc import Callable

import numpy as np

from arbitrator.claims.committed_images import CommittedImages
from arbitrator.context import Context
from arbitrator.dataset_inference.observation import embed_plain
from arbitrator.schemas import Registration
from encoderguard.arrays import Floats, Indices
from encoderguard.defences.emma.adapter import usable_adapted_embeddings
from encoderguard.embeddings import require_informative
from encoderguard.seeds import derive_seed
from encoderguard.storage.files import atomic_write

FORMAT_VERSION = 1

ArraysByName = dict[str, Floats]


def registered_embeddings(
    context: Context, registration: Registration, committed: CommittedImages, rows: Indices
) -> tuple[Floats, Floats | None]:
    """Return the registered encoder's N×d embeddings of `rows`, and any untrained encoder's.

    Without an encoder, they are taken from the committed answers.
    """
    if registration.answers_only:
        answers = context.uploads.answers(registration.encoder)[rows]
        require_informative(answers, "The registered model")
        return answers, None

    def embed() -> ArraysByName:
        name = "The registered encoder"
        with context.uploads.encoder(registration.encoder, name) as encoder:
            arrays = {"registered": embed_plain(encoder, committed.views, rows)}
            if untrained := encoder.untrained(derive_seed(committed.seed, "baseline")):
                arrays["untrained"] = embed_plain(untrained, committed.views, rows)
        require_informative(arrays["registered"], name)
        return arrays

    stored = _load_or_compute(context, registration, rows, "", embed)
    return stored["registered"], stored.get("untrained")


def adapted_embeddings(
    context: Context, registration: Registration, registered: Floats
) -> Floats | None:
    """Return N×d embeddings as the registered adapter changes them, or None without an adapter."""
    adapter = context.uploads.adapter(registration.adapter) if registration.adapter else None
    return usable_adapted_embeddings(adapter, registered)


def shadow_embeddings(
    context: Context,
    registration: Registration,
    committed: CommittedImages,
    rows: Indices,
    number: int,
) -> Floats:
    """Return the N×f embeddings of `rows` by the backbone of a shadow, which is numbered from 1."""
    assert registration.shadows
    upload_id = registration.shadows[number - 1]

    def embed() -> ArraysByName:
        with context.uploads.encoder(upload_id, f"The backbone of shadow {number}") as backbone:
            return {"backbone": embed_plain(backbone, committed.views, rows)}

    return _load_or_compute(context, registration, rows, f".shadow-{number}", embed)["backbone"]


def _load_or_compute(
    context: Context,
    registration: Registration,
    rows: Indices,
    suffix: str,
    compute: Callable[[], ArraysByName],
) -> ArraysByName:
    """Return one model's stored arrays for `rows`. `suffix` tells its file from other models'."""
    digest = hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16]
    path = context.cache_path(registration.id, f"{digest}{suffix}.v{FORMAT_VERSION}")
    if not path.exists():
        arrays = compute()
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as stored:
        return dict(stored)
