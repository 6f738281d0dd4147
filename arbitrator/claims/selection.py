"""Which of the committed images a suspect is shown, within a claim's budget of queries."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from arbitrator.claims.committed_images import MORE_PROBES, PROBES, CommittedImages, probe_set
from arbitrator.dataset_inference.pool import MIN_IMAGES, Pool
from arbitrator.schemas import Exposure, Registration, RemoteSuspect
from encoderguard.arrays import Indices
from encoderguard.errors import ApiError
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.seeds import derive_seed


@dataclass(frozen=True)
class Selection:
    """The images of one committed set that a suspect is shown."""

    committed: CommittedImages
    rows: Indices
    """The positions of the selected images in the committed set, in ascending order."""
    pool: Pool | None
    """The selected images as members and held-out images, or None if they are probes."""

    @classmethod
    def draw(cls, committed: CommittedImages, max_images: int | None = None) -> "Selection":
        """Draw at most `max_images` by the set's seed, with as many from each side of a split."""
        count = min(len(committed.images), max_images or len(committed.images))
        if committed.inference:
            return cls(committed, *committed.inference.pool.sample(count // 2, committed.seed))
        order = np.random.default_rng(committed.seed).permutation(len(committed.images))
        return cls(committed, np.sort(order[: min(count, MAX_PROBES)]), None)

    @property
    def queries(self) -> int:
        """How many queries it takes to show an API every view of the selected images."""
        return len(self.rows) * self.committed.queries_per_image


def choose_probes(committed: CommittedImages, shown: int) -> Indices:
    """Return which of `shown` images serve as probes: all, or `MAX_PROBES` drawn by the seed.

    The positions ascend, and the draw knows nothing of any split.
    """
    generator = np.random.default_rng(derive_seed(committed.seed, "comparison"))
    return np.sort(generator.permutation(shown)[:MAX_PROBES])


def probe_rows(committed: CommittedImages) -> Indices:
    """Return the positions of the probes in their set: those on which a bundle is read.

    A file of outputs is for the first of these, so they must never change for a registration.
    """
    shown = Selection.draw(committed).rows
    return shown[choose_probes(committed, len(shown))]


def select_for_api(
    images: Mapping[str, CommittedImages], suspect: RemoteSuspect, registration: Registration
) -> dict[str, Selection]:
    """Select from each set of images, by role, so that all take at most the API's `max_queries`.

    The first set takes what it needs. A later one gets what is left, or is left out if that is
    too little. A classifier is only shown probes.
    """
    max_queries = suspect.max_queries
    if suspect.kind == "scores":
        return {PROBES: _select_probes(probe_set(images), max_queries)}
    selections: dict[str, Selection] = {}
    for role, committed in images.items():
        is_first, per_image = not selections, committed.queries_per_image
        queries_left = max_queries - sum(selection.queries for selection in selections.values())
        max_images = queries_left // per_image
        serves_both_tests = is_first and registration.fingerprint and committed.inference
        if serves_both_tests and MIN_IMAGES <= max_images < len(committed.images):
            selections = _select_with_more_probes(role, committed, queries_left)
        elif max_images >= MIN_IMAGES:
            selections[role] = Selection.draw(committed, max_images)
        elif is_first:
            raise _too_few_queries(per_image)
    return selections


def _too_few_queries(per_image: int) -> ApiError:
    message = (
        f"--max-queries must be at least {MIN_IMAGES * per_image:,}: "
        f"{MIN_IMAGES} images, at {per_image} queries each."
    )
    return ApiError(400, "too_few_queries", message, param="suspect")


def _select_probes(committed: CommittedImages, queries: int) -> Selection:
    """Draw as many of the probes as `queries` covers, to be shown plain."""
    if queries < MIN_IMAGES:
        raise _too_few_queries(1)
    rows = np.random.default_rng(committed.seed).permutation(probe_rows(committed))[:queries]
    return Selection(replace(committed, inference=None), np.sort(rows), None)


def _select_with_more_probes(
    role: str, committed: CommittedImages, queries: int
) -> dict[str, Selection]:
    """Share too few queries between dataset inference and the fingerprint.

    Views would use up the queries on few images, so up to half go on other images, shown plain.
    """
    probes = min(len(committed.images), MAX_PROBES)
    queries_for_views = queries - min(probes, queries // 2)
    max_images = max(MIN_IMAGES, queries_for_views // committed.queries_per_image)
    with_views = Selection.draw(committed, max_images)
    count = min(probes - len(with_views.rows), queries - with_views.queries)
    if count <= 0:
        return {role: with_views}
    others = np.setdiff1d(np.arange(len(committed.images)), with_views.rows)
    rows = np.sort(np.random.default_rng(committed.seed).permutation(others)[:count])
    plain_only = Selection(replace(committed, inference=None), rows, None)
    return {role: with_views, MORE_PROBES: plain_only}


def exposure_of(selections: Mapping[str, Selection]) -> Exposure:
    """Return how many images and queries the selections send to an API in all."""
    return Exposure(
        images=sum(len(selection.rows) for selection in selections.values()),
        queries=sum(selection.queries for selection in selections.values()),
    )
