"""A classifier's noise transition matrix, as it is stored and served."""

from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import model_validator

from encoderguard.arrays import Floats
from encoderguard.classifiers.head import Head
from encoderguard.errors import EncoderGuardError, require_same_identity
from encoderguard.storage.record_arrays import Array
from encoderguard.storage.records import Record, canonical_hash

TRANSITION_FILE = "transition.json"


class Transition(Record):
    """A K×K row-stochastic matrix T, by which a classifier answers p · T in place of p."""

    description = "a transition matrix"

    classifier_identity: str
    matrix: Array

    @model_validator(mode="after")
    def _is_row_stochastic(self) -> Self:
        matrix = self.matrix
        if matrix.ndim != 2 or not 2 <= len(matrix) == matrix.shape[1]:
            raise ValueError("matrix must be square")
        if matrix.min() < 0 or not np.allclose(matrix.sum(axis=1), 1, rtol=0, atol=1e-4):
            raise ValueError("each row of matrix must be probabilities that sum to one")
        return self

    @classmethod
    def load(cls, folder_or_file: Path) -> Self:
        """Read a matrix from its file, or from the folder that holds `transition.json`."""
        path = folder_or_file.expanduser()
        return cls.read(path if path.is_file() else path / TRANSITION_FILE)

    @cached_property
    def identity(self) -> str:
        """The SHA-256 of this record's canonical JSON."""
        return canonical_hash(self.model_dump(mode="json"))

    def require_made_for(self, head: Head) -> None:
        """Refuse any classifier but the one that the matrix was learnt for."""
        made_for, advice = self.classifier_identity, "Run `emma` for this one."
        require_same_identity(
            "The transition matrix", "classifier", made_for, head.identity, advice
        )
        if len(self.matrix) != len(head.classes):
            raise EncoderGuardError(f"The transition matrix needs a row for each class. {advice}")

    def apply(self, probabilities: Floats) -> Floats:
        """Return the N×K answers that replace N×K clean probabilities."""
        answers: Floats = probabilities @ self.matrix
        return answers
