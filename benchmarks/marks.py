"""Registrations for the servers under test, made at once and without an arbitrator.

Marking's cost depends on a mark's size alone. So each mark is of full size, but is fitted to random
embeddings, and is too faint to change the cosines that the benchmarks report.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.servers import Server
from benchmarks.tiny import noise_images
from encoderguard import Encoder, ImageSet
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import has_unit_length, unit_rows
from encoderguard.encoders.identifying_answers import identifying_images
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, QualityLimits
from encoderguard.progress import Progress, silent
from encoderguard.storage.temporary import temporary_folder
from workbench.operations.model_api import ModelApi

_IMAGES = 640  # The fewest that give a basis of full size.
_STRENGTH = 1e-6


class _RandomModel:
    """A model whose answers are random, with the dimension and kind of length of some real ones."""

    def __init__(self, like: Floats) -> None:
        self._like = like

    def embed(self, images: ImageSet | Pixels, progress: Progress = silent) -> Floats:
        shape = len(images), self._like.shape[1]
        rows = np.random.default_rng(0).standard_normal(shape, np.float32)
        return unit_rows(rows) if has_unit_length(self._like) else rows


def encoder_mark(encoder: Encoder) -> Mark:
    """Make a mark for an encoder, as `register` would."""
    mark = _mark_like(encoder.embed(identifying_images()), encoder.identity)
    preprocessing = encoder.spec.preprocessing.by_pillow()
    basis = mark.basis.model_copy(update={"preprocessing": preprocessing})
    return mark.model_copy(update={"basis": basis})


def in_first_version(mark: Mark) -> Mark:
    """Return the mark without its curved features, in the format that every release reads."""
    basis, curved = mark.basis, slice(mark.basis.components, mark.basis.pixel_rows.start)
    changes = {
        "format_version": 1,
        "frequencies": None,
        "phases": None,
        "common_amplitudes": np.delete(basis.common_amplitudes, curved, axis=0),
        "slot_amplitudes": np.delete(basis.slot_amplitudes, curved, axis=0),
    }
    return mark.model_copy(update={"format_version": 1, "basis": basis.model_copy(update=changes)})


def upstream_mark(upstream: Server, *, embedding_only: bool = False) -> Mark:
    """Make a mark for a running server in Infinity's format, as `register URL` would."""
    with ModelApi(upstream.target().url, "infinity", None, upstream.key) as api:
        answers = api.embed(identifying_images())
    of_api = {"identifying_answers": answers, "from_api": True}
    mark = _mark_like(answers, secrets.token_hex(32), embedding_only=embedding_only)
    return mark.model_copy(update=of_api)


@contextmanager
def registration_options(mark: Mark) -> Iterator[list[object]]:
    """Yield the options that make `serve` add a mark."""
    with temporary_folder() as folder:
        path = Path(folder, "registration.json")
        path.write_text(json.dumps({"id": "registration", "mark": mark.model_dump(mode="json")}))
        yield ["--registration", path]


def _mark_like(answers: Floats, identity: str, *, embedding_only: bool = False) -> Mark:
    images = ImageSet.from_array(noise_images(_IMAGES))
    draft = FingerprintDraft.fit(
        _RandomModel(answers), images, QualityLimits(), 0, silent, embedding_only=embedding_only
    )
    return Mark(
        format_version=Mark.newest_version,
        encoder_identity=identity,
        slots=DEFAULT_SLOTS,
        key=secrets.token_hex(32),
        strength=_STRENGTH,
        basis=draft.basis,
    )
