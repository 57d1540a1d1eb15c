"""Predicting from a Gaussian posterior over the weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tnbayes.backend import Array, Stream, move, namespace, row_blocks
from tnbayes.checkpoint import State
from tnbayes.distributions import IndependentNormal, TensorNormal
from tnbayes.features import FeatureMap
from tnbayes.features.base import evaluate
from tnbayes.fitting import History
from tnbayes.inference.base import Fit
from tnbayes.kernels.elbo import function_moments

_READ_OUT_DRAWS = 4000


@dataclass(eq=False)
class VariationalFit(Fit):
    """The predictive distribution takes f as the Gaussian with its exact mean and variance, and adds the noise."""

    posterior: TensorNormal | IndependentNormal  # of the weights, (d, R, P)
    noise_scale: float
    noise_mixture: np.ndarray  # (2, M): the weights and the stds of Gaussians, at scale 1
    history: History
    state: State
    maps: list[FeatureMap]
    intercept: float
    weights: np.ndarray  # (R,)
    mean: np.ndarray  # (P, d, R), the posterior's moments in the order that prediction reads them
    variance: np.ndarray

    def __post_init__(self) -> None:
        n_columns, dim, self.rank = self.mean.shape
        self.row_cost, self.row_size = 2 * self.mean.size, n_columns * dim + 4 * self.rank

    def predictive(self, x: Array) -> tuple[Array, Array, Array]:
        xp = namespace(x)
        parts = (move(part, xp) for part in (self.mean, self.variance, self.weights))
        mean, variance = function_moments(evaluate(self.maps, x, np.float64), *parts)
        (weights, stds), ones = move(self.noise_mixture, xp), xp.ones((len(x), self.noise_mixture.shape[1]))
        spreads = xp.sqrt(variance[:, None] + (self.noise_scale * stds) ** 2)
        return ones * weights, ones * (self.intercept + mean[:, None]), spreads

    def sample(self, x: Array, stream: Stream, out: Array) -> None:
        xp = namespace(x)
        for draws, factors in self._draws(len(out), stream):
            factors, weights = move(factors, xp), move(self.weights, xp)
            for rows in row_blocks(len(x), self.row_size + len(factors) * self.rank, xp):
                out[draws, rows] = self.intercept + _values(evaluate(self.maps, x[rows], np.float64), factors, weights)

    def read_out(self, vectors: np.ndarray, constant: float, stream: Stream) -> tuple[float, float, np.ndarray]:
        (mean,), (variance,) = function_moments(vectors[None], self.mean, self.variance, self.weights)
        draws = [_values(vectors[None], factors, self.weights) for _, factors in self._draws(_READ_OUT_DRAWS, stream)]
        return mean + constant * self.intercept, variance, np.concatenate(draws)[:, 0] + constant * self.intercept

    def _draws(self, n: int, stream: Stream) -> Iterator[tuple[slice, np.ndarray]]:
        """Batches of draws from the posterior, (S, P, d, R)."""
        for batch in row_blocks(n, self.mean.size, np):
            draws = self.posterior.sample(batch.stop - batch.start, stream.at(step=batch.start).host())
            yield batch, np.ascontiguousarray(draws.transpose(0, 3, 1, 2))


def _values(features: Array, factors: Array, weights: Array) -> Array:
    product = 1
    for p in range(features.shape[1]):
        product = product * (features[:, p] @ factors[:, p])
    return product @ weights
