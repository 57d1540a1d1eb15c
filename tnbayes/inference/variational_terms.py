"""The likelihood's term of the ELBO. For each round of steps it gives a Gaussian one, which the fused step can take."""

import math

import numpy as np

from tnbayes.backend import Array, move, namespace, row_blocks, scipy_module
from tnbayes.inference.base import Problem
from tnbayes.inference.noise import LEAST_VARIANCE
from tnbayes.inference.probit import LATENT_STD, inverse_mills_ratio
from tnbayes.kernels.elbo import Objective, Parameters, function_moments

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(5)
_LEAST_CURVATURE = 0.02  # of the most that a row can have. With none, nothing would hold its f for a whole round


class GaussianTerm:
    """Noise of one `variance`, which is learned unless the problem gives it."""

    ERROR = "squared_error"

    def __init__(self, problem: Problem, features: Array, prior_mean: Array) -> None:
        self._features, self._prior_mean, self._noise = features, prior_mean, problem.noise
        self._y, self._weights = (
            move(a, namespace(features), features.dtype) for a in (problem.y, problem.row_weights)
        )
        self.variance = 0.1 if isinstance(problem.noise, str) else max(problem.noise**2, LEAST_VARIANCE)

    def objective(self, q: Parameters, batches: np.ndarray, precision: Array, kl_weight: float) -> Objective:
        return Objective(
            self._features, self._y, self._weights, self._prior_mean, precision, 1 / self.variance, kl_weight
        )

    def error(self, mean_square: Array) -> Array:
        """A round's error, given the mean of its steps' squared errors."""
        return mean_square

    def learn(self, error: float) -> None:
        if self._noise in ("auto", "constant"):
            self.variance = max(error, LEAST_VARIANCE)

    def log_likelihood(self, error: float) -> float:
        """Its expectation, for one row."""
        return -0.5 * (error / self.variance + math.log(2 * math.pi * self.variance))


class ProbitTerm(GaussianTerm):
    """Each row stands in as the Gaussian whose term has the same gradients in the mean and the variance of f.

    Those are taken by quadrature, where the round begins. Where the posterior no longer moves, they are exact.
    """

    ERROR = "deviance"

    def __init__(self, problem: Problem, features: Array, prior_mean: Array) -> None:
        super().__init__(problem, features, prior_mean)
        self._signs, self._row_weights, self.variance = self._y, self._weights, LATENT_STD**2
        self._y, self._weights = self._y.copy(), self._weights.copy()

    def objective(self, q: Parameters, batches: np.ndarray, precision: Array, kl_weight: float) -> Objective:
        xp, (shift, variance) = namespace(q.flat), q.dense()
        all_rows, self._deviance = move(np.unique(batches), xp), 0.0
        nodes, shares = move(_NODES, xp)[:, None], move(_NODE_WEIGHTS / _NODE_WEIGHTS.sum(), xp)
        weights = self._prior_mean[:, :, None] + shift, variance, q.weights
        for block in row_blocks(len(all_rows), 8 * len(q.weights), xp):
            rows = all_rows[block]
            (mean, spread), signs = function_moments(self._features[rows], *weights), self._signs[rows]
            mean += q.intercept
            margins = (signs * mean + xp.sqrt(spread) * nodes) / LATENT_STD
            slopes = inverse_mills_ratio(-margins)
            curvature = xp.clip(shares @ (slopes * (slopes + margins)), _LEAST_CURVATURE, 1)
            self._y[rows] = mean + LATENT_STD * signs * (shares @ slopes) / curvature
            self._weights[rows] = curvature * self._row_weights[rows]
            log_chances = shares @ scipy_module("special", xp).log_ndtr(margins)
            self._deviance -= 2 * (log_chances @ self._row_weights[rows]) / len(all_rows)
        return super().objective(q, batches, precision, kl_weight)

    def error(self, mean_square: Array) -> Array:
        return self._deviance

    def log_likelihood(self, error: float) -> float:
        return -0.5 * error
