"""The readings by name, each as a form in the common signs and one in a slot's."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from arbitrator.fingerprint.direct import read_direct
from arbitrator.fingerprint.evidence import Evidence
from arbitrator.fingerprint.forms import Form
from arbitrator.fingerprint.geometry import read_geometry
from arbitrator.fingerprint.results import ReadingName
from arbitrator.fingerprint.span import read_span
from encoderguard.arrays import Floats


@dataclass(frozen=True)
class Readings:
    common: dict[ReadingName, Form]
    slot: dict[ReadingName, Form]
    """A slot has no signs in the shear, and so no geometry."""


def read(evidence: Evidence, names: Collection[ReadingName]) -> Readings:
    basis = evidence.basis
    direct, span = read_direct(evidence), read_span(evidence)
    shear = np.s_[: basis.components, : basis.components]
    direct[shear] = 0  # A copy's own errors are largest there, and would drown the rest.

    def forms(amplitudes: Floats) -> dict[ReadingName, Form]:
        return {"direct": _linear_form(direct, amplitudes), "span": _span_form(span, amplitudes)}

    common, slot = forms(basis.common_amplitudes), forms(basis.slot_amplitudes)
    angles = np.zeros_like(direct)
    inverse_spreads = np.linalg.norm(basis.embedding_whitening.astype(float), axis=0)
    angles[shear] = read_geometry(evidence) * inverse_spreads[:, None]
    common["geometry"] = _linear_form(angles, basis.common_amplitudes)
    common["geometry and span"] = common["geometry"].plus(common["span"])
    return Readings(
        {name: common[name] for name in names}, {name: slot[name] for name in names if name in slot}
    )


def _linear_form(reading: Floats, amplitudes: Floats) -> Form:
    return Form.of((amplitudes * reading)[amplitudes > 0])


def _span_form(span: Floats, amplitudes: Floats) -> Form:
    """One block for each direction that carries pixel features, which are the last rows."""
    entries = amplitudes > 0
    places = (np.cumsum(entries) - 1).reshape(entries.shape)[-len(span) :]
    blocks = tuple(
        (column[weights > 0], (span * np.outer(weights, weights))[weights > 0][:, weights > 0])
        for column, weights in zip(places.T, amplitudes[-len(span) :].T.astype(float), strict=True)
        if (weights > 0).any()
    )
    return Form.of(np.zeros(entries.sum()), blocks)
