"""What the regressors share: turning the user's data into a `Problem`, and predicting in blocks of rows."""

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
from tnbayes.features import FeatureMap
from tnbayes.features.base import centre_and_scale
from tnbayes.inference.base import Problem
from tnbayes.models.table import check_rows, check_table, fit_maps


class Regressor(RegressorMixin, BaseEstimator):
    dtype: Any
    random_state: Seed
    verbose: bool | None
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _run(
        self,
        solve: Callable[[Problem], Any],
        data: tuple,
        default_features: Callable[[int], FeatureMap],
        rank: int | None,
        noise: float | str,
    ) -> np.ndarray:
        """Fit to `(X, y, sample_weight)`. Returns the positions of the rows that took part."""
        self.__dict__.pop("_fit", None)
        dtype = checks.precision(self.dtype)
        self._stream, workers = Stream.from_seed(self.random_state), Workers(self.n_jobs)
        x, y, weights, positions = check_rows(self, *data)
        self._offset, self._scale = centre_and_scale(y)
        y = (y - self._offset) / self._scale
        if self._scale == math.inf:  # a constant target: what is left of f must not show in the predictions
            self._scale = float(np.spacing(abs(self._offset) or 1.0)) if isinstance(noise, str) else noise
        if not isinstance(noise, str):
            noise /= self._scale
        with workers:
            self.features_ = fit_maps(self, x, default_features(x.shape[1]))
            self._fit = solve(
                Problem(x, y, weights, self.features_, rank, noise, dtype, self._stream, workers, self.verbose)
            )
        self.history_, self.n_iter_ = self._fit.history, self._fit.history.n_iter
        return positions

    def _warn_if_unconverged(self) -> None:
        if not self.history_.converged:
            warnings.warn(self.history_.stop_reason, ConvergenceWarning, stacklevel=3)

    def _table(self, X: Any) -> Array:
        check_is_fitted(self)
        return check_table(self, X, reset=False)

    def _by_block(self, function: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
        """The results of a function of some rows, for all rows and on their device, in bounded working memory."""
        home, xp = namespace(x), select(len(x) * self._fit.row_cost, x)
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
