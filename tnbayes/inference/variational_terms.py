"""The likelihood's term of the ELBO. For each round of steps it gives a Gaussian one, which the fused step can take."""

import math
from collections.abc import Iterator

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks, scipy_module
from tnbayes.inference.base import Problem
from tnbayes.inference.noise import LEAST_VARIANCE
from tnbayes.inference.probit import LATENT_STD, inverse_mills_ratio
from tnbayes.kernels.elbo import Objective, Parameters, function_moments
from tnbayes.likelihoods import Mixture

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_LEAST_CURVATURE = 0.02  # of the most that a row can have. With none, nothing would hold its f for a whole round


class GaussianTerm:
    """Noise of one `variance`, which is learned unless a `scale` is given."""

    ERROR = "squared_error"
    mixture = np.ones((2, 1))  # as for `VariationalFit`

    def __init__(self, problem: Problem, features: Array, prior_mean: Array, scale: float | None) -> None:
        self._features, self._prior_mean, self._is_known = features, prior_mean, scale is not None
        self._y, self._weights = (
            move(a, namespace(features), features.dtype) for a in (problem.y, problem.row_weights)
        )
        self.variance = 0.1 if scale is None else max(scale**2, LEAST_VARIANCE)

    def objective(self, q: Parameters, batches: np.ndarray, precision: Array, kl_weight: float) -> Objective:
        return Objective(
            self._features, self._y, self._weights, self._prior_mean, precision, 1 / self.variance, kl_weight
        )

    def error(self, mean_square: Array) -> Array:
        """A round's error, given the mean of its steps' squared errors."""
        return mean_square

    def learn(self, error: float) -> None:
        if not self._is_known:
            self.variance = max(error, LEAST_VARIANCE)

    def log_likelihood(self, error: float) -> float:
        """Its expectation, for one row."""
        return -0.5 * (error / self.variance + math.log(2 * math.pi * self.variance))

    def _moments(self, q: Parameters, batches: np.ndarray) -> Iterator[tuple[Array, float, Array, Array]]:
        """Blocks of a round's rows, each with a row's share of all, and the mean and the variance of f."""
        xp, (shift, variance) = namespace(q.flat), q.dense()
        rows, weights = move(np.unique(batches), xp), (self._prior_mean[:, :, None] + shift, variance, q.weights)
        for block in row_blocks(len(rows), max(64, 8 * len(q.weights)), xp):
            mean, spread = function_moments(self._features[rows[block]], *weights)
            yield rows[block], 1 / len(rows), mean + q.intercept, spread


class MixtureTerm(GaussianTerm):
    """Each row's label has a posterior of its own, which is set where the round begins. It weighs the row."""

    def __init__(self, problem: Problem, features: Array, prior_mean: Array, mixture: Mixture) -> None:
        super().__init__(problem, features, prior_mean, mixture.scale)
        self.mixture, self._row_weights, self._weights = mixture.likely(), self._weights, self._weights.copy()
        self._log_heights, self._precisions = (
            move(a[:, None], namespace(features)) for a in (np.log(mixture.weights / mixture.stds), mixture.stds**-2)
        )

    def objective(self, q: Parameters, batches: np.ndarray, precision: Array, kl_weight: float) -> Objective:
        xp, self._labels_term = namespace(q.flat), 0.0
        for rows, share, mean, spread in self._moments(q, batches):
            halves = ((self._y[rows] - mean).astype(np.float64) ** 2 + spread) / (2 * self.variance)
            logs = self._log_heights - self._precisions * halves
            odds = xp.exp(logs - (top := logs.max(axis=0)))
            weights = (odds * self._precisions).sum(axis=0) / (sums := odds.sum(axis=0))
            self._weights[rows] = weights * self._row_weights[rows]
            self._labels_term += share * (top + xp.log(sums) + weights * halves) @ self._row_weights[rows]
        return super().objective(q, batches, precision, kl_weight)

    def log_likelihood(self, error: float) -> float:
        return super().log_likelihood(error) + float(self._labels_term)


class ProbitTerm(GaussianTerm):
    """Each row stands in as the Gaussian whose term has the same gradients in the mean and the variance of f.

    Those are taken by quadrature, where the round begins. Where the posterior no longer moves, they are exact.
    """

    ERROR = "deviance"

    def __init__(self, problem: Problem, features: Array, prior_mean: Array) -> None:
        super().__init__(problem, features, prior_mean, LATENT_STD)
        self._signs, self._row_weights = self._y, self._weights
        self._y, self._weights = self._y.copy(), self._weights.copy()

    def objective(self, q: Parameters, batches: np.ndarray, precision: Array, kl_weight: float) -> Objective:
        xp, self._deviance = namespace(q.flat), 0.0
        nodes, shares = move(_NODES, xp)[:, None], move(_NODE_WEIGHTS / _NODE_WEIGHTS.sum(), xp)
        for rows, share, mean, spread in self._moments(q, batches):
            signs = self._signs[rows]
            margins = (signs * mean + xp.sqrt(spread) * nodes) / LATENT_STD
            slopes = inverse_mills_ratio(-margins)
            curvature = xp.clip(shares @ (slopes * (slopes + margins)), _LEAST_CURVATURE, 1)
            self._y[rows] = mean + LATENT_STD * signs * (shares @ slopes) / curvature
            self._weights[rows] = curvature * self._row_weights[rows]
            log_chances = shares @ scipy_module("special", xp).log_ndtr(margins)
            self._deviance -= 2 * share * (log_chances @ self._row_weights[rows])
        return super().objective(q, batches, precision, kl_weight)

    def error(self, mean_square: Array) -> Array:
        return self._deviance

    def log_likelihood(self, error: float) -> float:
        return -0.5 * error


def term_of(problem: Problem, features: Array, prior_mean: Array) -> GaussianTerm:
    if isinstance(noise := problem.noise, Mixture):
        return MixtureTerm(problem, features, prior_mean, noise)
    if noise == "probit":
        return ProbitTerm(problem, features, prior_mean)
    return GaussianTerm(problem, features, prior_mean, None if isinstance(noise, str) else noise)
