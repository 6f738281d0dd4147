"""The reference encoders' scores of committed images, which are computed once and stored."""

from filelock import FileLock

from arbitrator.claims.committed_images import CommittedImages, enrolled_images, own_split_images
from arbitrator.context import Context
from arbitrator.dataset_inference.references import (
    FORMAT_VERSION,
    References,
    score_references,
    train_references,
)
from arbitrator.schemas import Enrolment, Registration
from encoderguard.progress import Progress


def load_or_train_references(
    context: Context, committed: CommittedImages, progress: Progress
) -> References:
    """Return the references' scores of the images, after training the references if need be.

    A second worker that needs the same scores waits for the first.
    """
    assert committed.inference
    path = context.cache_path(committed.entry_id, f"v{FORMAT_VERSION}")
    if not path.exists():
        progress("Waiting for the references", 0, 1)
        with FileLock(path.with_name(f".{committed.entry_id}.lock")):
            if not path.exists():
                trained = train_references(
                    committed.views,
                    committed.inference.settings,
                    seed=committed.seed,
                    device=context.device,
                    progress=progress,
                )
                score_references(trained, committed.views, progress).write(path)
    return References.read(path)


def prepare_references(context: Context, party: str, entry_id: str, progress: Progress) -> None:
    """Train the references of an enrolment, or of a registration's own split, before any claim."""
    committed: CommittedImages | None
    if entry_id.startswith(Enrolment.kind):
        enrolment = context.registry.get(party, Enrolment, entry_id)
        committed, datasets = enrolled_images(context, party, enrolment), [enrolment.dataset]
    else:
        registration = context.registry.get(party, Registration, entry_id)
        committed, datasets = own_split_images(context, registration), registration.own_datasets
    if committed:
        load_or_train_references(context, committed, progress)
        if not all(map(context.uploads.exists, datasets)):  # The owner deleted one meanwhile.
            context.delete_cached(entry_id)
