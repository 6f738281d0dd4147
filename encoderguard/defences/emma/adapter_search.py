"""The strongest adapter within what an owner will pay."""

from collections.abc import Iterator

import torch

from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.adapter_game import offset_for, train_adapter
from encoderguard.defences.emma.settings import AdapterSettings
from encoderguard.defences.owner_sample import OwnerSample
from encoderguard.defences.utility import CustomerTask, Utility
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.storage.records import Frozen

_SCALES = (16, 11, 8, 5.6, 4, 2.8, 2, 1.4, 1, 0.5, 0.25, 0.1, 0.03, 0.01, 0.003)
_STANDARD_ERRORS = 1


class AdapterResult(Frozen):
    adapter: Adapter
    scale: float
    """Of the learnt change."""
    offset: bool
    clean: Utility
    adapted: Utility
    images: int
    """That those two were measured on."""


def find_adapter(
    owned: OwnerSample,
    aim: AdapterSettings,
    effort: float,
    seed: int,
    device: torch.device,
    progress: Progress,
) -> AdapterResult:
    """Three fifths of the images train it, a fifth sets its strength, and a fifth measures it."""
    fifth = len(owned) // 5
    trained = slice(2 * fifth, None)
    search, report = (
        CustomerTask.of(owned.embeddings, owned.classes, trained, rows)
        for rows in (slice(fifth), slice(fifth, 2 * fifth))
    )
    learnt = train_adapter(owned, trained, aim, effort, seed, device, progress)
    total = len(_SCALES) * (1 + aim.offset)
    for done, (adapter, scale, offset) in enumerate(_candidates(learnt, search.train, aim)):
        progress("Searching", done, total)
        if search.allows(
            adapter.apply, aim.max_drop, neighbours=aim.neighbours, margin=_STANDARD_ERRORS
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
        f"No adapter was sure to cost these images {aim.max_drop:g} points or less. "
        "Raise --max-drop, or give more images."
    )


def _candidates(
    learnt: Adapter, clean: Floats, aim: AdapterSettings
) -> Iterator[tuple[Adapter, float, bool]]:
    """From the strongest down."""
    if aim.offset:
        for scale in _SCALES:
            answers = learnt.changed(scale).shifted(clean)
            offset = offset_for(torch.from_numpy(answers), torch.from_numpy(clean)).numpy()
            yield learnt.changed(scale, offset), scale, True
    for scale in _SCALES:
        yield learnt.changed(scale), scale, False
