"""Reading a mark from search results, by fitting the mark that explains them best.

The likelihood's gradient alone is dominated by a few hundred signs, which also leak into each
other's entries, so more searches hardly strengthen it. A fit separates the signs. The fit
is given the basis, and never the key.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from encoderguard.arrays import Floats, Indices
from encoderguard.fingerprint.basis import Basis
from encoderguard.fingerprint.detection.rankings import RankingModel

_MARK_SIZE = 0.1  # A mark's length as a share of an answer's, at the default cosine of 0.995.
_NOISE_SHARE = 0.7  # Some of the noise that was fitted without a mark is the mark.
_FITTED_RUNNERS_UP = 20  # Images that rank lower add time to each step, and no evidence.
_STEPS = 16  # Of L-BFGS. Twice as many gain little.
_MIN_SQUARED_LENGTH = 0.01  # An answer near zero would dominate the cosines' gradient.
_CURVATURE_SEARCHES, _CURVATURE_RESULTS = 300, 10  # The sample that the curvatures are taken from.
_CURVATURE_PAIRS = 5  # About so many pairs of a search's candidates are nearly tied.
_ROWS_PER_BLOCK = 32  # So few that their candidates stay in the processor's cache.


def read_rankings(basis: Basis, features: Floats, model: RankingModel) -> Floats:
    """Return how strongly each feature shows along each direction, as features × directions.

    `features` are the centred features of the N images that were searched among.
    """
    with np.errstate(all="ignore"):  # The basis is the claimant's, and may overflow.
        posterior = _Posterior(basis, features, model)
        scales = posterior.curvatures() ** -0.5

        def scaled_loss(position: Floats) -> tuple[float, Floats]:
            loss, gradient = posterior.loss(position * scales)
            return loss, gradient * scales

        limits = {"maxiter": _STEPS, "maxfun": 2 * _STEPS}
        fit = minimize(scaled_loss, 0 * scales, jac=True, method="L-BFGS-B", options=limits)
        # An estimate far beyond ±1 is no sign, but another change, such as a dropped direction.
        return posterior.by_feature_and_direction(np.tanh(fit.x * scales) / posterior.amplitudes)


class _Posterior:
    """The rankings' likelihood as a function of real-valued signs, with a standard normal prior.

    Every entry of the basis has one sign here, whether it is common or a slot's.
    """

    def __init__(self, basis: Basis, features: Floats, model: RankingModel) -> None:
        amplitudes = basis.common_amplitudes + basis.slot_amplitudes
        self._entries = amplitudes > 0
        self.amplitudes = amplitudes[self._entries] * (_MARK_SIZE / np.linalg.norm(amplitudes))
        self._features = features.astype(np.float32)
        self._metric, self._noise = model.metric, model.noise * _NOISE_SHARE
        self._searches = model.searches(_FITTED_RUNNERS_UP)
        # A mark moves only the coordinates along the basis's directions. The rest is computed once.
        answers, candidates = model.answers.astype(np.float32), self._searches.candidates
        self._unmarked = answers @ basis.directions.T.astype(np.float32)
        products_along_directions = _products(self._unmarked, candidates)
        self._fixed_products = _products(answers, candidates) - products_along_directions
        self._fixed_squares = _squared_lengths(answers) - _squared_lengths(self._unmarked)

    def by_feature_and_direction(self, values: Floats) -> Floats:
        """Return a value for each sign as features × directions, with zeros elsewhere."""
        matrix = np.zeros(self._entries.shape, values.dtype)
        matrix[self._entries] = values
        return matrix

    def curvatures(self) -> Floats:
        """Return a rough second derivative of the loss for each sign, which speeds the fit up."""
        results = self._searches.candidates[:_CURVATURE_SEARCHES, :_CURVATURE_RESULTS]
        by_feature, by_direction = (
            np.square(rows[results] - rows[: len(results), None]).mean(axis=(0, 1))
            for rows in (self._features, self._unmarked)
        )
        near_ties = _CURVATURE_PAIRS * len(self._searches.candidates)
        each_pair = np.outer(by_feature, by_direction)[self._entries] * self.amplitudes**2
        return np.asarray(1 + each_pair * near_ties / self._noise**2, float)

    def loss(self, signs: Floats) -> tuple[float, Floats]:
        """Return the negative log-posterior of these signs, and its gradient."""
        candidates = self._searches.candidates
        mark = self.by_feature_and_direction((self.amplitudes * signs).astype(np.float32))
        marked = self._unmarked + self._features @ mark
        similarities = (self._fixed_products + _products(marked, candidates)).astype(float)
        squares = self._fixed_squares + _squared_lengths(marked)
        squares = np.maximum(squares, _MIN_SQUARED_LENGTH).astype(float)
        if self._metric == "cosine":
            similarities /= self._searches.length_products(squares)
        elif self._metric == "distance":
            similarities -= squares[candidates] / 2
        is_missing = np.isinf(self._searches.similarities)
        searches = replace(self._searches, similarities=np.where(is_missing, -np.inf, similarities))

        # First the gradient for each marked answer, and from that the gradient for each sign.
        by_answer = searches.gradients(marked, squares, self._metric, self._noise)
        gradient = self.amplitudes * (self._features.T @ by_answer)[self._entries] / self._noise
        return searches.loss(self._noise) + float(signs @ signs) / 2, signs - gradient


def _products(rows: Floats, candidates: Indices) -> Floats:
    """Return the Q×C dot products of each of the first Q rows with its candidates' rows."""
    queries = rows[: len(candidates), :, None]
    blocks = (
        slice(start, start + _ROWS_PER_BLOCK) for start in range(0, len(queries), _ROWS_PER_BLOCK)
    )
    return np.concatenate([rows[candidates[each]] @ queries[each] for each in blocks])[..., 0]


def _squared_lengths(rows: Floats) -> Floats:
    return np.asarray(np.einsum("nd,nd->n", rows, rows))
