"""Showing the exhibits to an API: which images, in what order, and within how many queries."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from arbitrator.exhibits import Exhibit
from arbitrator.ownership.observation import Observation
from arbitrator.ownership.pool import MIN_IMAGES_PER_SIDE, Pool
from arbitrator.suspects.answers import Answers
from arbitrator.suspects.remote_api import RemoteApi
from arbitrator.wire import Exposure
from encoderguard.arrays import Indices
from encoderguard.errors import ApiError
from encoderguard.progress import Progress, silent
from encoderguard.seeds import derive_seed

_IMAGES_PER_REQUEST = 32
_TOO_MANY = (400, 413, 422)
_LEAST_IMAGES = 2 * MIN_IMAGES_PER_SIDE
_MOST_PROBES = 4000


@dataclass(frozen=True)
class Showing:
    """The rows of an exhibit that a suspect sees, and the pool that they make."""

    exhibit: Exhibit
    rows: Indices
    pool: Pool | None

    @classmethod
    def of(cls, exhibit: Exhibit, most_images: int | None = None) -> "Showing":
        count = min(len(exhibit.images), most_images or len(exhibit.images))
        if exhibit.pool:
            return cls(exhibit, *exhibit.pool.sample(count // 2, exhibit.seed))
        order = np.random.default_rng(exhibit.seed).permutation(len(exhibit.images))
        return cls(exhibit, np.sort(order[: min(count, _MOST_PROBES)]), None)

    @property
    def queries(self) -> int:
        return len(self.rows) * self.exhibit.per_image


def within_budget(exhibits: Mapping[str, Exhibit], max_queries: int) -> dict[str, Showing]:
    """The first exhibit is served first. A later one gets what is left, if that is enough."""
    showings: dict[str, Showing] = {}
    for role, exhibit in exhibits.items():
        left = max_queries - sum(showing.queries for showing in showings.values())
        if left // exhibit.per_image >= _LEAST_IMAGES:
            showings[role] = Showing.of(exhibit, left // exhibit.per_image)
        elif not showings:
            message = (
                f"--max-queries must be at least {_LEAST_IMAGES * exhibit.per_image:,}: "
                f"{_LEAST_IMAGES} images, at {exhibit.per_image} queries each."
            )
            raise ApiError(400, "too_few_queries", message, param="suspect")
    return showings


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
