"""Showing the exhibits to an API: which images, in what order, and within how many queries."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from arbitrator.claims.image_sets import Exhibit
from arbitrator.dataset_inference.observation import Observation
from arbitrator.dataset_inference.pool import MIN_IMAGES, Pool
from arbitrator.schemas import Exposure, Registration
from arbitrator.suspects.remote.answer_store import Answers
from arbitrator.suspects.remote.client import RemoteApi
from encoderguard.arrays import Indices
from encoderguard.errors import ApiError
from encoderguard.fingerprint.settings import MAX_PROBES
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed

_IMAGES_PER_REQUEST = 32
_TOO_MANY = (400, 413, 422)
MORE_PROBES = "more probes"


@dataclass(frozen=True)
class Showing:
    """The rows of an exhibit that a suspect sees, and the pool that they make."""

    exhibit: Exhibit
    rows: Indices
    pool: Pool | None

    @classmethod
    def of(cls, exhibit: Exhibit, most_images: int | None = None) -> "Showing":
        count = min(len(exhibit.images), most_images or len(exhibit.images))
        if exhibit.sides:
            return cls(exhibit, *exhibit.sides.pool.sample(count // 2, exhibit.seed))
        order = np.random.default_rng(exhibit.seed).permutation(len(exhibit.images))
        return cls(exhibit, np.sort(order[: min(count, MAX_PROBES)]), None)

    @property
    def queries(self) -> int:
        return len(self.rows) * self.exhibit.per_image


def within_budget(
    exhibits: Mapping[str, Exhibit], max_queries: int, registration: Registration
) -> dict[str, Showing]:
    """The first exhibit is served first. A later one gets what is left, if that is enough."""
    showings: dict[str, Showing] = {}
    for role, exhibit in exhibits.items():
        left = max_queries - sum(showing.queries for showing in showings.values())
        fitting = left // exhibit.per_image
        serves_both = registration.fingerprint and exhibit.sides and not showings
        if serves_both and MIN_IMAGES <= fitting < len(exhibit.images):
            showings = _with_more_probes(role, exhibit, left)
        elif fitting >= MIN_IMAGES:
            showings[role] = Showing.of(exhibit, fitting)
        elif not showings:
            message = (
                f"--max-queries must be at least {MIN_IMAGES * exhibit.per_image:,}: "
                f"{MIN_IMAGES} images, at {exhibit.per_image} queries each."
            )
            raise ApiError(400, "too_few_queries", message, param="suspect")
    return showings


def _with_more_probes(role: str, exhibit: Exhibit, queries: int) -> dict[str, Showing]:
    """Views would use up the queries on few images, so up to half go on others, shown plain."""
    probes = min(len(exhibit.images), MAX_PROBES)
    with_views = max(MIN_IMAGES, (queries - min(probes, queries // 2)) // exhibit.per_image)
    first = Showing.of(exhibit, with_views)
    others = np.setdiff1d(np.arange(len(exhibit.images)), first.rows)
    count = min(probes - len(first.rows), queries - first.queries)
    if count <= 0:
        return {role: first}
    rows = np.sort(np.random.default_rng(exhibit.seed).permutation(others)[:count])
    return {role: first, MORE_PROBES: Showing(replace(exhibit, sides=None), rows, None)}


def exposure_of(showings: Mapping[str, Showing]) -> Exposure:
    return Exposure(
        images=sum(len(showing.rows) for showing in showings.values()),
        queries=sum(showing.queries for showing in showings.values()),
    )


def query(
    api: RemoteApi, showing: Showing, answers: Answers, secret_seed: int, progress: Progress
) -> Observation:
    """Goes on from the stored answers. Every view of every image is shuffled on its own."""
    views = showing.exhibit.views
    order = np.random.default_rng(derive_seed(secret_seed, "order")).permutation(showing.queries)
    cells, size = views.cells(showing.rows)[order], _IMAGES_PER_REQUEST
    while answers.count < len(cells):
        progress("Querying the suspect", answers.count, len(cells))
        asked = cells[answers.count : answers.count + size]
        request = hashlib.sha256(f"{secret_seed} {answers.count} {len(asked)}".encode())
        try:
            answers.add(api.embed(views.pixels(asked), request.hexdigest()))
        except ApiError as error:
            if error.status not in _TOO_MANY or len(asked) == 1:
                raise
            size = len(asked) // 2
    return Observation.gather(answers, order, views.per_image, silent)
