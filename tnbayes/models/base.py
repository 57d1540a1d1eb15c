"""What the estimators share: turning the user's data into a `Problem`, and predicting in blocks of rows."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, move, namespace, row_blocks, select
from tnbayes.backend.threads import Workers
from tnbayes.features import FeatureMap, QuantizedFourier
from tnbayes.features.base import centre_and_scale
from tnbayes.inference.base import Problem
from tnbayes.models.table import Rows, check_rows, check_table, fit_maps
from tnbayes.tensor import CPTensor


class Model(BaseEstimator):
    dtype: Any
    random_state: Seed
    verbose: bool | None
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _forget(self) -> None:
        """Drop all that an earlier fit has left."""
        for name in [name for name in vars(self) if name == "_fit" or name.endswith("_")]:
            delattr(self, name)

    def _solve(
        self,
        solve: Callable[[Problem], Any],
        rows: Rows,
        default_features: Callable[[int], Any],
        rank: int | None,
        noise: float | str,
    ) -> None:
        dtype, (x, y, weights, _) = checks.precision(self.dtype), rows
        self._stream = Stream.from_seed(self.random_state)
        with Workers(self.n_jobs) as workers:
            maps = self._fit_maps(x, default_features(x.shape[1]))
            self._fit = solve(Problem(x, y, weights, maps, rank, noise, dtype, self._stream, workers, self.verbose))
        self.history_, self.n_iter_ = self._fit.history, self._fit.history.n_iter

    def _fit_maps(self, x: Array, default: Any) -> list[FeatureMap]:
        """Set `features_`, and return the maps that the solver gets."""
        self.features_: list[Any] = fit_maps(self, x, default)
        if any(isinstance(feature_map, QuantizedFourier) for feature_map in self.features_):
            raise ValueError(
                f"{type(self).__name__} has real weights, so its features cannot be QuantizedFourier. Use Fourier."
            )
        return self.features_

    def _warn_if_unconverged(self) -> None:
        if not self.history_.converged:
            warnings.warn(self.history_.stop_reason, ConvergenceWarning, stacklevel=3)

    def _table(self, X: Any) -> Array:
        check_is_fitted(self)
        return check_table(self, X, reset=False)

    def _by_block(self, function: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
        """The results of a function of some rows, for all rows and on their device, in bounded working memory."""
        home, xp = namespace(x), select(len(x) * self._fit.row_cost, x, once=True)
        first, *others = row_blocks(len(x), self._fit.row_size, xp)
        function = np.errstate(all="ignore")(function)  # reported below, by row
        parts = function(move(x[first], xp))
        results = tuple(home.empty((len(x), *part.shape[1:])) for part in parts)

        def fill(rows: slice) -> None:
            for result, part in zip(results, parts if rows is first else function(move(x[rows], xp)), strict=True):
                if not xp.isfinite(part).all():
                    row = rows.start + np.argwhere(~np.isfinite(move(part, np)))[0, 0]
                    raise FloatingPointError(
                        f"The prediction for row {row} overflows, or a feature map is undefined there."
                    )
                result[rows] = move(part, home)

        fill(first)
        if others:
            with Workers(self.n_jobs if xp is np else 1) as workers:
                workers.map(fill, others)
        return results


class Regressor(RegressorMixin, Model):
    def _run(
        self,
        solve: Callable[[Problem], Any],
        data: tuple,
        default_features: Callable[[int], Any],
        rank: int | None,
        noise: float | str,
    ) -> np.ndarray:
        """Fit to `(X, y, sample_weight)`. Returns the positions of the rows that took part."""
        self._forget()
        rows = check_rows(self, *data)
        self._offset, self._scale = centre_and_scale(rows.y)
        rows = rows._replace(y=(rows.y - self._offset) / self._scale)
        if self._scale == math.inf:  # a constant target: what is left of f must not show in the predictions
            self._scale = float(np.spacing(abs(self._offset) or 1.0)) if isinstance(noise, str) else noise
        self._solve(solve, rows, default_features, rank, noise if isinstance(noise, str) else noise / self._scale)
        return rows.positions

    def _present_estimate(self) -> None:
        """For a fit that is a point estimate."""
        fit = self._fit
        factors = [factor[:dim] for factor, dim in zip(fit.factors, fit.dims, strict=True)]
        self.coef_ = CPTensor((self._scale * fit.weights, factors))
        self.intercept_, self.alpha_ = self._offset + self._scale * fit.intercept, fit.alpha

    def _estimate(self, X: Any) -> Array:
        return self._by_block(lambda x: (self._offset + self._scale * self._fit.values(x),), self._table(X))[0]
