"""What a rival shows of its vectors: the vectors, a cheaper form of them, or a search's results."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import unit_rows
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.fingerprint.settings import NEIGHBOURS
from service.stages.output_shape import encode_rows, shorten
from workbench.reproduce.description import Described

Form = Literal["vectors", "int8", "quarter", "bits", "search", "probabilities", "labels"]

_KINDS: dict[Form, OutputKind] = {
    "bits": "bits",
    "search": "rankings",
    "probabilities": "scores",
    "labels": "scores",
}


def search(queries: Floats, index: Floats) -> Indices:
    """Return the positions of each query's 10 nearest rows of `index` by cosine, as Q×10.

    Query i is a vector of the index's image i, which it does not find. The nearest comes first.
    """
    cosines = unit_rows(queries) @ unit_rows(index).T
    np.fill_diagonal(cosines, -np.inf)
    nearest = np.argpartition(-cosines, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
    order = np.argsort(-np.take_along_axis(cosines, nearest, axis=1), axis=1)
    return np.take_along_axis(nearest, order, axis=1)


def in_form(rows: Floats, form: Form) -> NDArray[Any]:
    """Return N×d rows as a rival keeps them. Bits are unpacked, and labels are N numbers.

    The service's own code makes the cheaper forms. A search runs on the rows as they are.
    """
    match form:
        case "int8":
            return np.array(encode_rows(rows, "int8"), np.int8)
        case "bits":
            return np.unpackbits(np.array(encode_rows(rows, "ubinary"), np.uint8), axis=1)
        case "quarter":
            return shorten(rows, rows.shape[1] // 4, normalise=True)
        case "labels":
            return np.asarray(rows.argmax(axis=1))
    return rows


@dataclass(frozen=True)
class Product(Described):
    """The form in which a rival shows its vectors, and how many of them the owner sees."""

    description_format = "Shown(form={form}, images={images}, searches={searches})"

    form: Form = "vectors"
    images: int | None = None
    """The number of leading images that are shown or searched among, or None for all."""
    searches: int | None = None
    """The number of leading images that a search is made by, or None for all."""

    @property
    def kind(self) -> OutputKind:
        """The `--kind` under which the owner hands the outputs in."""
        return _KINDS.get(self.form, "embeddings")

    def as_array(self, rows: Floats) -> NDArray[Any]:
        """Return what is shown of N×d rows, as the `.npy` file that `check` and `claim` take."""
        shown = in_form(rows[: self.images], self.form)
        if self.form == "search":
            return search(shown[: self.searches], shown)
        return np.packbits(shown, axis=1) if self.form == "bits" else shown

    def as_outputs(self, rows: Floats) -> SuspectOutputs:
        """Return what is shown of N×d rows, validated as such a file would be."""
        array = self.as_array(rows)
        return SuspectOutputs.of(array, self.kind, images=len(rows), name="The suspect")
