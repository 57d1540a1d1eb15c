"""Regression with a Bayesian tensor network."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, move, namespace, require_memory, row_blocks, select
from tnbayes.backend.threads import Workers
from tnbayes.distributions import Predictive
from tnbayes.features import FeatureMap, Polynomial
from tnbayes.features.base import evaluate, mean_and_scale
from tnbayes.inference import Inference, MeanField, Structured
from tnbayes.inference.base import Problem
from tnbayes.models.table import check_rows, check_table, column_index, fit_maps

_INFERENCES = {"structured": Structured, "mean_field": MeanField}
_INTERVAL_DRAWS = 4000


class Coefficient(NamedTuple):
    """The posterior of one coefficient."""

    mean: float
    std: float
    interval: tuple[float, float]


class BTNRegressor(RegressorMixin, BaseEstimator):
    """Bayesian regression with `f(x) = b + sum_r c_r prod_p phi_p(x_p) . W_p[:, r]`."""

    def __init__(
        self,
        rank: int | str = "auto",
        features: FeatureMap | Mapping[Any, FeatureMap] | str = "auto",
        inference: Inference | str = "structured",
        noise: float | str = "auto",
        *,
        dtype: Any = "float64",
        random_state: Seed = None,
        verbose: bool | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.rank = rank
        self.features = features
        self.inference = inference
        self.noise = noise
        self.dtype = dtype
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the posterior. A row's weight multiplies its log likelihood, once the weights are scaled to average 1."""
        self.__dict__.pop("_fit", None)
        rank = None if self.rank == "auto" else checks.integer("rank", self.rank)
        inference, noise = self.inference, self.noise
        if not isinstance(inference, Inference):
            inference = _INFERENCES[checks.choice("inference", inference, _INFERENCES)]()
        noise = (
            checks.choice("noise", noise, ("auto", "constant"))
            if isinstance(noise, str)
            else checks.positive("noise", noise)
        )
        dtype = np.dtype(checks.choice("dtype", np.dtype(self.dtype).name, ("float32", "float64")))
        self._stream = Stream.from_seed(self.random_state)
        x, y, weights = check_rows(self, X, y, sample_weight)
        self.features_ = fit_maps(self, x, Polynomial(10))
        self._offset, self._scale = mean_and_scale(y)
        y = (y - self._offset) / self._scale
        if self._scale == math.inf:  # a constant target: what is left of f must not show in the predictions
            self._scale = np.spacing(abs(self._offset) or 1.0) if isinstance(noise, str) else noise
        if not isinstance(noise, str):
            noise /= self._scale
        with Workers(self.n_jobs) as workers:
            problem = Problem(x, y, weights, self.features_, rank, noise, dtype, self._stream, workers, self.verbose)
            self._fit = fit = inference.run(problem)
        self.posterior_, self.rank_, self.history_ = fit.posterior, fit.rank, fit.history
        self.noise_ = fit.noise_std * self._scale
        if not fit.history.converged:
            warnings.warn(fit.history.stop_reason, ConvergenceWarning, stacklevel=2)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        distribution = self.predict_distribution(X)
        return (distribution.mean(), distribution.std()) if return_std else distribution.mean()

    def predict_interval(self, X: Any, coverage: float = 0.95) -> tuple[Array, Array]:
        tail = (1 - checks.probability("coverage", coverage)) / 2
        distribution = self.predict_distribution(X)
        return distribution.ppf(tail), distribution.ppf(1 - tail)

    def predict_distribution(self, X: Any) -> Predictive:
        check_is_fitted(self)
        x = check_table(self, X, reset=False)
        xp = namespace(x)
        mean, variance = xp.empty(len(x)), xp.empty(len(x))
        for rows, features in self._feature_blocks(x, self.rank_):
            mean[rows], variance[rows] = (move(part, xp) for part in self._fit.moments(features))
        return Predictive(self._offset + self._scale * mean, self._scale * xp.sqrt(variance + self._fit.noise_std**2))

    def sample_functions(self, X: Any, n: int = 1, *, random_state: Seed = None) -> Array:
        check_is_fitted(self)
        x, n = check_table(self, X, reset=False), checks.integer("n", n)
        xp, done = namespace(x), 0
        require_memory(8 * n * len(x), xp, f"{n} functions at {len(x)} rows", "Ask for fewer of either at once.")
        values = xp.empty((n, len(x)))
        stream = self._stream if random_state is None else Stream.from_seed(random_state)
        for functions in self._fit.functions(n, stream.at(purpose=3)):
            draws = slice(done, done := done + len(functions.weights))
            for rows, features in self._feature_blocks(x, functions.weights.size):
                values[draws, rows] = move(self._offset + self._scale * functions(features), xp)
        return values

    def coefficient(self, index: Sequence[int] | Mapping[Any, int] | int, *, coverage: float = 0.95) -> Coefficient:
        check_is_fitted(self)
        tail = (1 - checks.probability("coverage", coverage)) / 2
        if isinstance(index, Mapping):
            by_column = {column_index(self, column, "index"): k for column, k in index.items()}
            index = [by_column.get(p, 0) for p in range(self.n_features_in_)]
        index = np.atleast_1d(index).tolist()
        if len(index) != self.n_features_in_:
            raise ValueError(f"index must hold one integer for each of the {self.n_features_in_} columns, got {index}.")
        readout, constant = np.zeros((1, len(index), max(m.dim_ for m in self.features_))), 1.0
        for p, (feature_map, k) in enumerate(zip(self.features_, index, strict=True)):
            if checks.integer("index", k, 0) >= feature_map.dim_:
                raise ValueError(f"index asks for function {k} of column {p}, which has 0 to {feature_map.dim_ - 1}.")
            readout[0, p, : feature_map.dim_], share = feature_map.coefficient_readout(k)
            constant *= share
        mean, variance = self._fit.moments(readout, constant)
        draws = [
            functions(readout, constant)
            for functions in self._fit.functions(_INTERVAL_DRAWS, self._stream.at(purpose=3))
        ]
        lower, upper = constant * self._offset + self._scale * np.quantile(np.concatenate(draws), [tail, 1 - tail])
        return Coefficient(
            float(constant * self._offset + self._scale * mean[0]),
            self._scale * math.sqrt(variance[0]),
            (float(lower), float(upper)),
        )

    def _feature_blocks(self, x: Array, width: int) -> Iterator[tuple[slice, Array]]:
        n_features = sum(feature_map.dim_ for feature_map in self.features_)
        xp = select(len(x) * n_features * width, x)
        for rows in row_blocks(len(x), n_features + 4 * width, xp):
            yield rows, evaluate(self.features_, move(x[rows], xp), np.float64)
