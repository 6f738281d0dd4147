"""A model of search results, in which a mark has reordered images that were nearly tied.

A search's results are modelled as drawn one after another, each with a chance in proportion to
exp(similarity / noise) (Plackett, 1975).
"""

from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from encoderguard.arrays import Floats, Indices
from encoderguard.embeddings import has_unit_length, unit_rows
from encoderguard.fingerprint.detection.evidence import TINY

_Metric = Literal["cosine", "dot product", "distance"]

_RUNNERS_UP = 100  # A search's results are compared with so many of the images that it left out.
_MAX_RESULTS = 100
_MAX_RESULTS_IN_ALL, _MIN_RESULTS = 80_000, 10  # Of very many searches, fewer results are read.
_TRIAL_SEARCHES = 300  # The noise and the metric are fitted on so many.
_ROWS_PER_BLOCK = 512
_MIN_SQUARED_LENGTH = 1e-12  # An answer of zero has no cosine.


@dataclass(frozen=True)
class Searches:
    """Q searches, with the similarities that they are expected to have gone by."""

    candidates: Indices
    """Each search's k results in order, and then its nearest other images, as Q×C positions."""
    similarities: Floats
    """The candidates' Q×C similarities to the query, with −∞ where a list of results was short."""
    is_result: NDArray[np.bool_]
    """Whether each of the first k candidates is a result, as Q×k."""

    @classmethod
    def of(
        cls, answers: Floats, rankings: Indices, metric: _Metric, runners_up: int = _RUNNERS_UP
    ) -> Self:
        """Compare each search's results with so many of the nearest images that it left out."""
        rows = answers.astype(np.float32)
        offsets = np.square(rows).sum(axis=1) * np.float32(-0.5 if metric == "distance" else 0)
        is_result, candidates, similarities = rankings >= 0, [], []
        runners_up = min(runners_up, len(rows))
        for start in range(0, len(rankings), _ROWS_PER_BLOCK):
            results = rankings[start : start + _ROWS_PER_BLOCK]
            searches = np.arange(len(results))[:, None]
            queries = start + searches
            scores = rows[queries[:, 0]] @ rows.T + offsets
            scores[searches, queries] = -np.inf
            results = np.where(results >= 0, results, queries)
            returned = scores[searches, results]
            scores[searches, results] = -np.inf
            others = np.argpartition(scores, -runners_up, axis=1)[:, -runners_up:]
            candidates.append(np.hstack([results, others]))
            similarities.append(np.hstack([returned, scores[searches, others]]))
        return cls(np.concatenate(candidates), np.concatenate(similarities, dtype=float), is_result)

    def _log_totals(self, logits: Floats) -> Floats:
        """Return, for each of the k draws, the log of the total weight of all who are left."""
        results = self.is_result.shape[1]
        others = logsumexp(logits[:, results:], axis=1, keepdims=True)
        backwards = np.concatenate([others, logits[:, :results][:, ::-1]], axis=1)
        totals = np.logaddexp.accumulate(backwards, axis=1)[:, :0:-1]
        return np.where(self.is_result, totals, np.inf)

    def loss(self, noise: float) -> float:
        """Return the negative log-likelihood of the results."""
        logits = self.similarities / noise
        drawn = logits[:, : self.is_result.shape[1]]
        return float(np.sum(self._log_totals(logits) - drawn, where=self.is_result))

    def surprises(self, noise: float) -> Floats:
        """Return how often each candidate was drawn, less how often that was expected, as Q×C."""
        logits, results = self.similarities / noise, self.is_result.shape[1]
        chances = np.logaddexp.accumulate(-self._log_totals(logits), axis=1)
        last_draws = np.minimum(np.arange(logits.shape[1]), results - 1)
        surprises: Floats = -np.exp(logits + chances[:, last_draws])
        surprises[:, :results] += self.is_result
        return surprises

    def gradients(self, answers: Floats, squares: Floats, metric: _Metric, noise: float) -> Floats:
        """Return the log-likelihood's N×d gradient for the answers, multiplied by the noise.

        `answers` may hold only the coordinates whose gradient is wanted. `squares` are the N
        squared lengths of the whole answers, and must be positive.
        """
        surprises, images = self.surprises(noise), len(answers)
        weights = surprises / self.length_products(squares) if metric == "cosine" else surprises
        pairs = self._by_query_and_result(weights.astype(answers.dtype), images)
        gradients: Floats = pairs @ answers + pairs.T @ answers
        if metric == "cosine":
            cosines = np.where(np.isinf(self.similarities), 0, self.similarities)
            weighted = self._by_query_and_result(surprises * cosines, images)
            along_answers = (weighted.sum(axis=0) + weighted.sum(axis=1)) / squares
            gradients -= along_answers[:, None] * answers
        elif metric == "distance":
            gradients -= pairs.sum(axis=0)[:, None] * answers
        return gradients

    def length_products(self, squares: Floats) -> Floats:
        """Return each query's length times its candidates', as Q×C, from N squared lengths."""
        return np.sqrt(squares[: len(self.candidates), None] * squares[self.candidates])

    def _by_query_and_result(self, values: Floats, images: int) -> sparse.csr_array:
        """Return Q×C values of the candidates as an images × images matrix, by query and result."""
        starts = np.minimum(np.arange(images + 1), len(values)) * values.shape[1]
        parts = values.ravel(), self.candidates.ravel(), starts
        return sparse.csr_array(parts, (images, images), copy=True)  # SciPy may sort them in place.


@dataclass(frozen=True)
class RankingModel:
    """The metric and the noise with which some expected answers best explain Q×k rankings."""

    answers: Floats
    """The N×d expected answers, scaled to a mean squared length of 1."""
    rankings: Indices
    metric: _Metric
    noise: float
    loss: float
    """A search's mean negative log-likelihood, which is lower for a better expectation."""

    @classmethod
    def fit(cls, expected: Floats, rankings: Indices) -> Self:
        """Fit the noise for cosine, dot product and distance, and return the likeliest model."""
        results = max(_MIN_RESULTS, min(_MAX_RESULTS, _MAX_RESULTS_IN_ALL // len(rankings)))
        scaled = expected / max(float(np.sqrt(np.square(expected, dtype=float).mean())), TINY)
        scaled /= np.sqrt(expected.shape[1])
        rankings = _without_zero_answers(rankings[:, :results], scaled)
        models = []
        for metric in get_args(_Metric)[: 1 if has_unit_length(expected) else None]:
            trial = Searches.of(_points(scaled, metric), rankings[:_TRIAL_SEARCHES], metric)
            loss, noise = _fit_noise(trial)
            models.append(cls(scaled, rankings, metric, noise, loss))
        return min(models, key=lambda model: model.loss)

    def searches(self, runners_up: int = _RUNNERS_UP) -> Searches:
        """Return all of the searches, with the similarities of the expected answers."""
        points = _points(self.answers, self.metric)
        return Searches.of(points, self.rankings, self.metric, runners_up)

    def gradients(self) -> Floats:
        """Return how each of the N×d answers should move to explain the rankings better."""
        answers = self.answers.astype(float)
        squares = np.maximum(np.square(answers).sum(axis=1), _MIN_SQUARED_LENGTH)
        return self.searches().gradients(answers, squares, self.metric, self.noise)


def _without_zero_answers(rankings: Indices, answers: Floats) -> Indices:
    """Mark as missing each result whose own answer is zero, or whose query's is.

    Nothing can be expected of such an image, and its misfit would pass for noise in every search.
    """
    is_zero = np.square(answers).sum(axis=1) < _MIN_SQUARED_LENGTH
    return np.where(is_zero[rankings] | is_zero[: len(rankings), None], -1, rankings)


def _points(answers: Floats, metric: _Metric) -> Floats:
    return unit_rows(answers) if metric == "cosine" else answers


def _fit_noise(searches: Searches) -> tuple[float, float]:
    """Return the least loss for each search, and the noise that gives it."""
    best = minimize_scalar(
        lambda log_noise: searches.loss(np.exp(log_noise)), bounds=(-12, 2), options={"xatol": 0.05}
    )
    return float(best.fun) / len(searches.candidates), float(np.exp(best.x))
