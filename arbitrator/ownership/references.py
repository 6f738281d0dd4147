"""Reference encoders, which tell how hard each image is. They are never given the split."""

from collections.abc import Sequence

from arbitrator.ownership.results import Settings
from arbitrator.ownership.views import score_views
from encoderguard.arrays import Floats
from encoderguard.encoders.encoder import Encoder
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, only, renamed
from encoderguard.seeds import derive_seed
from encoderguard.training.loop import Schedule
from encoderguard.training.simclr import train_simclr

_BATCH_SIZE = 64  # On a pool this small, more steps make a better reference in the same time.


def score_references(
    images: ImageSet,
    settings: Settings,
    *,
    seed: int,
    device: str,
    progress: Progress,
    supplied: Sequence[Encoder] = (),
) -> Floats:
    """N×k scores of an untrained encoder, and of `supplied` or else newly trained ones."""
    lengths = [0] + [settings.reference_epochs] * (0 if supplied else settings.references)
    trained = [
        train_simclr(
            images,
            Schedule(epochs, _BATCH_SIZE),
            seed=derive_seed(seed, "reference", number),
            device=device,
            progress=only(progress, Training=f"Training reference {number}"),
        )
        for number, epochs in enumerate(lengths)
    ]
    scoring = renamed(progress, "Scoring the references")
    return score_views([*trained, *supplied], images, settings.views, seed, scoring)
