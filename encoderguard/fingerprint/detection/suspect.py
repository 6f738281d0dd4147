"""Taking the readings that suit a suspect's kind of outputs, without the key."""

from collections.abc import Collection, Sequence

from encoderguard.arrays import Floats
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.evidence import Evidence
from encoderguard.fingerprint.detection.outcomes import ReadingName
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.readings import Readings, take_readings
from encoderguard.fingerprint.sample import Sample


def read_suspect(
    basis: Basis,
    probes: Sample,
    outputs: SuspectOutputs,
    names: Collection[ReadingName],
    *,
    adapted: Floats | None = None,
    backbones: Sequence[Floats] = (),
) -> Readings:
    """Read a suspect's outputs for the first `outputs.images` of N probes."""
    rows = slice(outputs.images)
    sample = Sample(probes.embeddings[rows], probes.thumbnails[rows])
    adapted = None if adapted is None else adapted[rows]
    return take_readings(Evidence.of(basis, sample, outputs.values, adapted), names)
