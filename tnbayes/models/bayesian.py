"""The prediction methods of a regressor that has a posterior."""

from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, move, namespace, require_memory, select
from tnbayes.distributions import Predictive
from tnbayes.models.base import Regressor


class BayesianRegressor(Regressor):
    """Its `_fit` is an `inference.base.Fit`."""

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, on request, the standard deviation, which includes the noise."""
        self._require_posterior()

        def moments(x: Array) -> tuple[Array, Array]:
            distribution = self._distribution(x)
            return distribution.mean(), distribution.std()

        mean, std = self._by_block(moments, self._table(X))
        return (mean, std) if return_std else mean

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[Array, Array]:
        """The central interval, (lower, upper), that holds a new observation with probability `coverage`."""
        self._require_posterior()
        coverage = checks.probability("coverage", coverage)
        lower, upper = self._by_block(lambda x: self._distribution(x).interval(coverage), self._table(X))
        return lower, upper

    def predict_distribution(self, X: Any) -> Predictive:
        """The distribution of a new observation at each row, with the methods of `scipy.stats`."""
        self._require_posterior()
        x = self._table(X)
        n_bytes = 24 * len(x) * self._fit.predictive(x[:1])[0].size
        require_memory(n_bytes, namespace(x), f"{len(x)} distributions", "Ask for fewer rows at once.")
        weights, means, stds = self._by_block(self._fit.predictive, x)
        return Predictive(weights, means, stds, self._offset, self._scale)

    def sample_functions(self, X: Any, n: int = 1, *, random_state: Seed = None) -> Array:
        """`n` posterior draws of the regression function, without noise: (n, rows).

        With the same `n` and seed, by default the model's own, calls on different rows evaluate the same functions.
        """
        self._require_posterior()
        x, n = self._table(X), checks.integer("n", n)
        xp = select(len(x) * self._fit.row_cost, x, once=True)
        require_memory(8 * n * len(x), xp, f"{n} functions at {len(x)} rows", "Ask for fewer of either at once.")
        values, stream = xp.empty((n, len(x))), self._stream if random_state is None else Stream.from_seed(random_state)
        self._fit.sample(move(x, xp), stream.at(purpose=3), values)
        values *= self._scale
        values += self._offset
        return move(values, namespace(x))

    def _distribution(self, x: Array) -> Predictive:
        weights, means, stds = self._fit.predictive(x)
        return Predictive(weights, means, stds, self._offset, self._scale)

    def _require_posterior(self) -> None:
        """For a subclass that may hold a point estimate instead."""

    def _present_posterior(self, positions: np.ndarray) -> None:
        """`positions` are those of the rows that took part."""
        fit = self._fit
        self.posterior_, self.rank_, self.noise_ = fit.posterior, fit.rank, fit.noise_std * self._scale
        self.wild_rows_ = positions[fit.wild_rows]
