"""The prediction methods of a model that has a posterior."""

from abc import abstractmethod
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, move, namespace, require_memory, run_once
from tnbayes.backend.arrays import is_dask
from tnbayes.distributions import Predictive
from tnbayes.models.base import Model
from tnbayes.models.gaps import gap_variances, over_gaps, predictive, take_turns, widen
from tnbayes.models.lazy import LazyPredictive, takes_dask
from tnbayes.models.regressor import Regressor
from tnbayes.models.rows import Rows


class Bayesian(Model):
    """Each of its `_fits` is an `inference.base.Fit`."""

    rank: int | str

    @takes_dask(axis=1)
    def sample_functions(self, X: Any, n: int = 1, *, random_state: Seed = None) -> Array:
        """`n` posterior draws of the function, without noise: (n, rows), or (n, rows, outputs).

        With the same `n` and seed, by default the model's own, calls on different rows evaluate the same functions.
        A classifier's are on the probit scale: the normal distribution function turns them into the probability of the
        second of two classes or, with more, of each class against the rest.
        """
        self._require_posterior()
        x, n = self._table(X), checks.integer("n", n)
        stream = self._stream if random_state is None else Stream.from_seed(random_state)
        return run_once(partial(self._sample_functions, x, n, stream), len(x) * self._row_cost(), x)

    def _sample_functions(self, x: Array, n: int, stream: Stream, xp: ModuleType) -> Array:
        size = n * len(self._fits)
        require_memory(8 * size * len(x), xp, f"{n} functions at {len(x)} rows", "Ask for fewer of either at once.")

        def draws(x: Array) -> tuple[Array]:
            values = xp.empty((len(self._fits), n, len(x)))
            for k, fit in enumerate(self._fits):
                fit.sample(x, stream.at(purpose=3, chain=k), values[k])
            return (values.T,)

        (values,) = over_gaps(self._columns, draws, take_turns, move(x, xp), size)
        return move(self._shaped(self._in_units(values.transpose(1, 0, 2))), namespace(x))

    @abstractmethod
    def _present_posterior(self, rows: Rows) -> None:
        """Set the fitted attributes."""

    def _rank(self) -> int | None:
        return None if self.rank == "auto" else checks.integer("rank, if not 'auto',", self.rank)

    def _require_posterior(self) -> None:
        """For a subclass that may hold a point estimate instead."""


class BayesianRegressor(Bayesian, Regressor):
    """With several targets, every result has one more axis, the last."""

    @takes_dask()
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, on request, the standard deviation, which includes the noise."""
        self._require_posterior()

        def moments(x: Array) -> tuple[Array, Array]:
            distribution = self._distribution(*self._mixtures(x))
            return distribution.mean(), distribution.std()

        mean, std = self._by_block(moments, self._table(X))
        return (mean, std) if return_std else mean

    @takes_dask()
    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[Array, Array]:
        """The central interval, (lower, upper), that holds a new observation with probability `coverage`."""
        self._require_posterior()
        x, coverage = self._table(X), checks.probability("coverage", coverage)
        lower, upper = self._by_block(lambda x: self._distribution(*self._mixtures(x)).interval(coverage), x)
        return lower, upper

    def predict_distribution(self, X: Any) -> Any:
        """The `Predictive` of a new observation at each row, with the methods of `scipy.stats`."""
        self._require_posterior()
        if is_dask(X):
            return LazyPredictive(self, X)
        x = self._table(X)
        n_bytes = 24 * len(x) * self._mixtures(x[:1])[0].size
        require_memory(n_bytes, namespace(x), f"{len(x)} distributions", "Ask for fewer rows at once.")
        return self._distribution(*self._by_block(self._mixtures, x))

    def _mixtures(self, x: Array) -> tuple[Array, ...]:
        """The arguments of `Predictive`. An output that has fewer Gaussians than another gets some of weight 0."""
        each = [
            over_gaps(self._columns, partial(predictive, fit, variances), widen, x, fit.row_size)
            for fit, variances in zip(self._fits, self._gap_variances, strict=True)
        ]
        if not self._has_outputs:
            return each[0]
        xp, shape = namespace(x), (len(x), len(each), max(weights.shape[1] for weights, _, _ in each))
        padded = xp.zeros(shape), xp.zeros(shape), xp.ones(shape)
        for k, parts in enumerate(each):
            for whole, part in zip(padded, parts, strict=True):
                whole[:, k, : part.shape[1]] = part
        return padded

    def _distribution(self, weights: Array, means: Array, stds: Array) -> Predictive:
        offset, scale = (self._each(a.tolist(), namespace(means).asarray) for a in (self._offsets, self._scales))
        return Predictive(weights, means, stds, offset, scale)

    def _present_posterior(self, rows: Rows) -> None:
        fits = self._fits
        self.posterior_, self.rank_ = self._each(fit.posterior for fit in fits), max(fit.rank for fit in fits)
        self.noise_ = self._each((self._scales * [fit.noise_scale for fit in fits]).tolist(), np.array)
        self.wild_rows_ = self._each(rows.in_table(fit.wild_rows) for fit in fits)
        self._gap_variances = [
            gap_variances(self._columns, fit, rows.x, self._standardised(rows, k)) for k, fit in enumerate(fits)
        ]
