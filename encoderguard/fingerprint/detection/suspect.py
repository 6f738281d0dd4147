"""Taking the readings that suit a suspect's kind of outputs, without the key."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import softmax

from encoderguard.arrays import Floats, Indices
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.aligned_readings import read_bits, read_residual
from encoderguard.fingerprint.detection.evidence import TINY, Evidence, centred, centred_features
from encoderguard.fingerprint.detection.mapped_readings import read_probabilities, read_regression
from encoderguard.fingerprint.detection.outcomes import ReadingName
from encoderguard.fingerprint.detection.outputs import SuspectOutputs
from encoderguard.fingerprint.detection.probabilities import as_probabilities
from encoderguard.fingerprint.detection.ranking_reading import read_rankings
from encoderguard.fingerprint.detection.rankings import RankingModel
from encoderguard.fingerprint.detection.readings import Readings, take_readings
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
        return _readings_of_rankings(basis, sample, values, adapted, shadows)
    if outputs.kind == "scores":
        logits, probabilities = _logits_and_probabilities(values)
        evidence = Evidence.of(basis, sample, logits, adapted)
        matrices = {
            "regression": read_regression(evidence),
            "probabilities": read_probabilities(evidence, probabilities),
        }
        return Readings.linear(basis, matrices)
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


def _logits_and_probabilities(scores: Floats) -> tuple[Floats, Floats]:
    """Return N×K scores of either sort as logits with rows of mean zero, and as probabilities."""
    logits = scores.astype(float)
    probabilities = as_probabilities(logits)
    if logits.shape[1] == 1:  # One score stands for two classes.
        both = [logits, 0 * logits] if probabilities is None else [probabilities, 1 - probabilities]
        return _logits_and_probabilities(np.column_stack(both))
    if probabilities is None:
        probabilities = softmax(logits, axis=1)
    else:
        logits = np.log(np.maximum(probabilities, probabilities[probabilities > 0].min() / 2))
    return logits - logits.mean(axis=1, keepdims=True), probabilities


def _readings_of_rankings(
    basis: Basis,
    probes: Sample,
    rankings: Indices,
    adapted: Floats | None,
    shadows: dict[str, Floats],
) -> Readings:
    """Read rankings against the unmarked answers, and against each shadow's."""
    unmarked = [each for each in (probes.embeddings, adapted) if each is not None]
    model = min((RankingModel.fit(each, rankings) for each in unmarked), key=lambda fit: fit.loss)
    matrices = {"rankings": read_rankings(basis, centred_features(basis, probes), model)}
    for name, shadow in shadows.items():
        # A copy holds only the part of the mark that its backbone predicts.
        matrix = np.zeros_like(matrices["rankings"])
        components = centred(shadow) @ basis.embedding_whitening
        gradients = RankingModel.fit(shadow, rankings).gradients()
        # The error of the copy's own head shows most along the directions that vary most.
        spreads = np.maximum((shadow @ basis.directions.T).std(axis=0), TINY)
        matrix[: basis.components] = components.T @ gradients @ basis.directions.T / spreads**0.5
        matrices[f"rankings, {name}"] = matrix
    return Readings.linear(basis, matrices)
