"""The suspect's answers to plain images, beside the registered encoder's."""

import hashlib
from dataclasses import dataclass

import numpy as np

from arbitrator.exhibits import Exhibit, kept_path
from arbitrator.office import Office
from arbitrator.ownership.observation import embed_plain
from arbitrator.wire import Registration
from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import require_informative
from encoderguard.files import atomic_write
from encoderguard.seeds import derive_seed

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PlainAnswers:
    rows: Indices
    """Of the first exhibit."""
    suspect: Floats
    registered: Floats
    untrained: Floats | None
    """The registered architecture's with fresh weights, if it can be built."""


def beside_registered(
    office: Office, registration: Registration, exhibit: Exhibit, rows: Indices, suspect: Floats
) -> PlainAnswers:
    """The registered encoder runs once for these rows, however many suspects there are."""
    digest = hashlib.sha256(rows.astype("<i8").tobytes()).hexdigest()[:16]
    path = kept_path(office, registration.id, f"{digest}.v{FORMAT_VERSION}")
    if not path.exists():
        name = "The registered encoder"
        with office.uploads.encoder(registration.encoder, name) as encoder:
            arrays = {"registered": embed_plain(encoder, exhibit.views, rows)}
            if twin := encoder.untrained(derive_seed(exhibit.seed, "baseline")):
                arrays["untrained"] = embed_plain(twin, exhibit.views, rows)
        require_informative(arrays["registered"], name)
        with atomic_write(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as stored:
        return PlainAnswers(rows, suspect, stored["registered"], stored.get("untrained"))
