"""Taking the readings that suit a suspect's kind of outputs, without the key."""

from collections.abc import Collection, Sequence

import numpy as np

from encoderguard.arrays import Floats, Indices
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.evidence import Evidence, centred, centred_features
from encoderguard.fingerprint.detection.outcomes import ReadingName
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.rankings import ranking_gradients
from encoderguard.fingerprint.detection.readings import Readings, take_readings
from encoderguard.fingerprint.detection.residuals import read_bits, read_regression, read_residual
from encoderguard.fingerprint.detection.shadows import shadow_answers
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
    """Read a suspect's outputs for the first `outputs.images` of N probes.

    `names` are the registration's readings of embeddings. The other kinds have readings of their
    own. `adapted` is the N×d answers behind any registered adapter, and `backbones` holds the N×f
    embeddings by each backbone of the shadow panel.
    """
    count, sample, values = outputs.images, probes.first(outputs.images), outputs.values
    served = probes.embeddings if adapted is None else adapted
    shadows = {
        f"shadow {number}": shadow_answers(backbone, served)[:count]
        for number, backbone in enumerate(() if outputs.kind == "scores" else backbones, 1)
    }
    adapted = None if adapted is None else adapted[:count]
    if outputs.kind == "rankings":
        return _read_rankings(basis, sample, values, adapted, shadows)
    if outputs.kind == "scores":
        evidence = Evidence.of(basis, sample, _as_logits(values), adapted)
        return Readings.linear(basis, {"regression": read_regression(evidence)})
    if outputs.kind == "bits":
        evidence = Evidence.of(basis, sample, values.astype(np.float32), adapted)
        matrices = {
            "bits": read_bits(evidence, served[:count], values),
            "residual": read_residual(evidence, evidence.clean),
            "regression": read_regression(evidence),
        } | {f"bits, {name}": read_bits(evidence, each, values) for name, each in shadows.items()}
        return Readings.linear(basis, matrices)
    evidence = Evidence.of(basis, sample, values, adapted)
    by_shadows = {
        f"residual, {name}": read_residual(evidence, centred(each))
        for name, each in shadows.items()
    }
    return take_readings(evidence, names) | Readings.linear(basis, by_shadows)


def _as_logits(scores: Floats) -> Floats:
    """Return N×K scores as logits whose rows have a mean of zero. Probabilities give their logs."""
    logits = scores.astype(float)
    if logits.min() >= 0 and logits.max() <= 1 and logits.any():
        logits = np.log(np.maximum(logits, logits[logits > 0].min() / 2))
    return logits - logits.mean(axis=1, keepdims=True)


def _read_rankings(
    basis: Basis,
    probes: Sample,
    rankings: Indices,
    adapted: Floats | None,
    shadows: dict[str, Floats],
) -> Readings:
    """Read rankings against the unmarked answers, and against each shadow's."""
    features = centred_features(basis, probes)
    unmarked = [each for each in (probes.embeddings, adapted) if each is not None]
    gradients = min((ranking_gradients(each, rankings) for each in unmarked), key=lambda x: x[1])[0]
    matrices = {"rankings": features.T @ gradients @ basis.directions.T}
    for name, shadow in shadows.items():
        # A copy holds only the part of the mark that its backbone predicts.
        matrix = np.zeros_like(matrices["rankings"])
        components = centred(shadow) @ basis.embedding_whitening
        gradients = ranking_gradients(shadow, rankings)[0]
        matrix[: basis.components] = components.T @ gradients @ basis.directions.T
        matrices[f"rankings, {name}"] = matrix
    return Readings.linear(basis, matrices)
