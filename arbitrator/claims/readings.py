"""Reading a suspect's outputs against what a registration commits. Nothing here has the key."""

from dataclasses import dataclass

import numpy as np

from arbitrator.claims.committed_images import CommittedImages
from arbitrator.claims.committed_models import (
    adapted_embeddings,
    registered_embeddings,
    shadow_embeddings,
)
from arbitrator.claims.selection import probe_rows
from arbitrator.context import Context
from arbitrator.schemas import Registration
from encoderguard.arrays import Indices
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.readings import Readings
from encoderguard.fingerprint.detection.suspect import read_suspect
from encoderguard.fingerprint.sample import Sample
from encoderguard.progress import Progress


@dataclass(frozen=True)
class ShownOutputs:
    """A suspect's outputs, and the committed images that they are for."""

    committed: CommittedImages
    rows: Indices
    """Positions in the committed set. The outputs are for the first `outputs.images` of them."""
    outputs: SuspectOutputs


def read_shown_outputs(
    context: Context, registration: Registration, shown: ShownOutputs, progress: Progress
) -> Readings:
    """Run the registration's models on the probes, and take every reading of the outputs."""
    commitment, committed = registration.fingerprint, shown.committed
    assert commitment
    shadows = 0 if shown.outputs.kind == "scores" else len(registration.shadows or ())
    rows = _with_other_probes(shown) if shadows else shown.rows
    progress("Running the registered encoder", 0, 1)
    registered, _ = registered_embeddings(context, registration, committed, rows)
    backbones = []
    for number in range(1, shadows + 1):
        progress("Running the shadows' backbones", number - 1, shadows)
        backbones.append(shadow_embeddings(context, registration, committed, rows, number))
    progress("Testing", 0, 1)
    basis = context.uploads.basis(commitment.basis)
    return read_suspect(
        basis,
        Sample.for_basis(basis, committed.views.originals[rows], registered),
        shown.outputs,
        commitment.readings,
        adapted=adapted_embeddings(context, registration, registered),
        backbones=backbones,
    )


def _with_other_probes(shown: ShownOutputs) -> Indices:
    """Return the shown rows and then other probes, up to the number of all the probes.

    A shadow is thus fitted on as many images as ever, however few an API's budget covered.
    """
    probes = probe_rows(shown.committed)
    return np.concatenate([shown.rows, np.setdiff1d(probes, shown.rows)])[: len(probes)]
