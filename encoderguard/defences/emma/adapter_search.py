"""Finding the strongest adapter whose cost to customers is within the owner's limit."""

from collections.abc import Iterator

import torch

from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.adapter_game import constant_offset, train_adapter
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.defences.utility import CustomerTask, Utility
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.storage.records import Frozen

_SCALES = (16, 11, 8, 5.6, 4, 2.8, 2, 1.4, 1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003)
_MARGIN = 1  # The standard errors by which an adapter must keep within the limit.


class AdapterResult(Frozen):
    """The adapter that the search chose, and customers' utility without it and with it."""

    adapter: Adapter
    scale: float
    """The factor by which the learnt change was multiplied."""
    offset: bool
    """Whether the adapter adds a long constant to every answer."""
    clean: Utility
    adapted: Utility
    images: int
    """The number of images on which both utilities were measured."""


def find_adapter(
    sample: OwnerSample,
    settings: AdapterSettings,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> AdapterResult:
    """Train an adapter, and return the strongest version of it that keeps within `max_drop`.

    Three fifths of the images train it, a fifth sets its strength, and a fifth measures its cost.
    """
    fifth = len(sample) // 5
    training_rows = slice(2 * fifth, None)
    search, report = (
        CustomerTask.of(sample.embeddings, sample.classes, training_rows, rows)
        for rows in (slice(fifth), slice(fifth, 2 * fifth))
    )
    learnt = train_adapter(sample, training_rows, settings, effort, seed, device, progress)
    total = len(_SCALES) * (2 if settings.offset else 1)
    for done, (adapter, scale, offset) in enumerate(_candidates(learnt, search.train, settings)):
        progress("Searching", done, total)
        if search.allows(
            adapter.apply, settings.max_drop, neighbours=settings.neighbours, margin=_MARGIN
        ):
            progress("Searching", total, total)
            return AdapterResult(
                adapter=adapter,
                scale=scale,
                offset=offset,
                clean=report.utility(report.train, report.test),
                adapted=report.utility(adapter.apply(report.train), adapter.apply(report.test)),
                images=fifth,
            )
    raise EncoderGuardError(
        f"No adapter was sure to cost these images {settings.max_drop:g} points or less. "
        "Raise --max-drop, or give more images."
    )


def _candidates(
    learnt: Adapter, clean: Floats, settings: AdapterSettings
) -> Iterator[tuple[Adapter, float, bool]]:
    """Yield each adapter to try, strongest first, with its scale and whether it has an offset."""
    if settings.offset:
        for scale in _SCALES:
            answers = learnt.scaled(scale).apply_unnormalised(clean)
            offset = constant_offset(torch.from_numpy(answers), torch.from_numpy(clean)).numpy()
            yield learnt.scaled(scale, offset), scale, True
    for scale in _SCALES:
        yield learnt.scaled(scale), scale, False
