"""What the estimators share: turning the user's data into a `Problem`, and predicting in blocks of rows."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from tnbayes import checks
from tnbayes.backend import Array, Seed, Stream, move, namespace, row_blocks, select
from tnbayes.backend.threads import Workers
from tnbayes.features import Categorical, FeatureMap, QuantizedFourier
from tnbayes.features.base import centre_and_scale
from tnbayes.inference.base import Problem
from tnbayes.inference.outputs import fit_each
from tnbayes.models.columns import Column, learn
from tnbayes.models.explained import Explained
from tnbayes.models.gaps import average, over_gaps
from tnbayes.models.maps import Choice, choose
from tnbayes.models.table import as_table, check_numbers, check_weights, encode, tallies
from tnbayes.models.tally import Tally
from tnbayes.tensor import CPTensor

_MOST_CATEGORIES, _MOST_DENSE_CATEGORIES = 255, 63  # of a column. A dense map costs the cube of their number


class Rows(NamedTuple):
    x: Array
    y: np.ndarray
    weights: np.ndarray
    positions: np.ndarray  # in the user's table
    maps: list[FeatureMap]


class Model(Explained, BaseEstimator):
    """Output k is `_offsets[k] + _scales[k] * f`, with the f of `_fits[k]`."""

    _offsets: np.ndarray
    _scales: np.ndarray
    _has_outputs: bool  # whether results have a last axis of outputs
    _has_ridge = False  # whether weights are drawn towards 0, so that categories need a constant among their functions
    features: Any
    dtype: Any
    random_state: Seed
    verbose: bool | None
    n_jobs: int | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fits")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _forget(self) -> None:
        """Drop all that an earlier fit has left."""
        for name in [name for name in vars(self) if name == "_fits" or name.endswith("_")]:
            delattr(self, name)

    def _solve(
        self,
        solve: Callable[[Problem], Any],
        rows: Rows,
        rank: int | None,
        targets: Iterable[tuple[np.ndarray, float | str]],
    ) -> None:
        dtype, (x, y, weights, _, maps) = checks.precision(self.dtype), rows
        self._stream = Stream.from_seed(self.random_state)
        with Workers(self.n_jobs) as workers:
            problem = Problem(x, y, weights, maps, rank, "auto", dtype, self._stream, workers, self.verbose)
            self._fits, self.history_ = fit_each(solve, problem, targets)
        self.n_iter_ = self.history_.n_iter

    def _rows(self, X: Any, y: Any, sample_weight: Any, default_features: Callable[[int], Any]) -> Rows:
        """Learn the columns, and encode the training rows. Those of weight 0 go; the others' weights average 1."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table = as_table(X)
        y, weights = check_numbers("y", y, len(table.data)), check_weights(sample_weight, len(table.data))
        self._labels, self.n_features_in_ = table.labels, table.data.shape[1]
        if table.labels and all(isinstance(label, str) for label in table.labels):
            self.feature_names_in_ = np.array(table.labels, object)
        maps = self._learn_columns(tallies(table, weights), default_features(self.n_features_in_))
        x, weights = encode(self._columns, table), np.ones(len(y)) if weights is None else weights
        if len(kept := np.flatnonzero(weights)) < len(x):
            x, y, weights = x[move(kept, namespace(x))], y[kept], weights[kept]
        return Rows(x, y, weights / weights.mean(), kept, maps)

    def _learn_columns(self, tallies: Iterable[Tally], default: Any) -> list[FeatureMap]:
        """Set `_columns` and `features_`, and return the maps that the solver gets."""
        self._columns: list[Column] = []
        fitted, most_categories = [], _MOST_DENSE_CATEGORIES if self._has_ridge else _MOST_CATEGORIES
        categorical = Categorical(amplitude=math.sqrt(1.5 / self.n_features_in_) if self._has_ridge else None)
        with Workers(self.n_jobs):  # for its limit on BLAS's threads
            for tally, choices in zip(tallies, zip(*self._choose(default), strict=True), strict=True):
                is_coded = any(isinstance(choice.feature_map, Categorical) for choice in choices)
                column, stand_in = learn(tally, most_categories, is_coded)
                self._columns.append(column)
                fitted.append([choice.fit(column, stand_in, categorical) for choice in choices])
            return self._solver_maps([list(maps) for maps in zip(*fitted, strict=True)])

    def _choose(self, default: Any) -> list[list[Choice]]:
        """By candidate, of which most models have one, and then by column."""
        return [choose(self, self.features, default)]

    def _solver_maps(self, fitted: list[list[FeatureMap]]) -> list[FeatureMap]:
        """Set `features_`, from the fitted maps of `_choose`."""
        self.features_: list[Any] = fitted[0]
        if any(isinstance(feature_map, QuantizedFourier) for feature_map in self.features_):
            raise ValueError(
                f"{type(self).__name__} has real weights, so its features cannot be QuantizedFourier. Use Fourier."
            )
        return self.features_

    def _each(self, values: Iterable[Any], container: Callable[[list], Any] = list) -> Any:
        """A fitted attribute, from its value for each output."""
        values = list(values)
        return container(values) if self._has_outputs else values[0]

    def _shaped(self, result: Array) -> Array:
        """A result whose last axis is the outputs, as the user gets it."""
        return result if self._has_outputs else result[..., 0]

    def _in_units(self, f: Array) -> Array:
        """The fits' values, (..., outputs), changed in place to the outputs' units."""
        f *= move(self._scales, namespace(f))
        f += move(self._offsets, namespace(f))
        return f

    def _row_cost(self) -> int:
        return sum(fit.row_cost for fit in self._fits)

    def _row_size(self) -> int:
        return max(fit.row_size for fit in self._fits)

    def _warn_if_unconverged(self) -> None:
        if not self.history_.converged:
            warnings.warn(self.history_.stop_reason, ConvergenceWarning, stacklevel=3)

    def _table(self, X: Any) -> Array:
        """The encoded rows. Columns are matched by name if both tables have names, and else by position."""
        check_is_fitted(self)
        table = as_table(X, self._labels)
        if bool(table.labels) != bool(self._labels) or table.data.shape[1] != self.n_features_in_:
            validate_data(self, X if table.labels else table.data, reset=False, skip_check_array=True)
        return encode(self._columns, table)

    def _averaged(self, function: Callable[[Array], Array], X: Any) -> Array:
        """A function of complete rows, at all rows of a user's table."""
        x, whole = self._table(X), lambda x: (function(x),)
        return self._by_block(lambda x: over_gaps(self._columns, whole, average, x, self._row_size()), x)[0]

    def _by_block(self, function: Callable[[Array], tuple[Array, ...]], x: Array) -> tuple[Array, ...]:
        """The results of a function of some rows, for all rows and on their device, in bounded working memory."""
        home, xp = namespace(x), select(len(x) * self._row_cost(), x, once=True)
        first, *others = row_blocks(len(x), self._row_size(), xp)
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


class Regressor(MultiOutputMixin, RegressorMixin, Model):
    def _run(
        self,
        solve: Callable[[Problem], Any],
        data: tuple,
        default_features: Callable[[int], Any],
        rank: int | None,
        noise: float | str,
    ) -> Rows:
        """Fit to `(X, y, sample_weight)`. Returns the rows that took part."""
        self._forget()
        table, y, sample_weight = data
        rows = self._rows(table, y, sample_weight, default_features)
        self._target_names = list(getattr(y, "columns", [y.name] if getattr(y, "name", None) else []))
        self._has_outputs, ys = rows.y.ndim == 2, rows.y.reshape(len(rows.y), -1).T
        self._offsets, spreads = np.array([centre_and_scale(y) for y in ys]).T.copy()
        # Of a constant target, what is left of f must not show in the predictions.
        least = np.spacing(np.abs(self._offsets) + (self._offsets == 0)) if isinstance(noise, str) else noise
        self._scales = np.where(spreads == math.inf, least, spreads)
        targets = (
            ((y - offset) / spread, noise if isinstance(noise, str) else float(noise / scale))
            for y, offset, spread, scale in zip(ys, self._offsets, spreads, self._scales, strict=True)
        )
        self._solve(solve, rows, rank, targets)
        return rows

    def _present_estimate(self) -> None:
        """For fits that are point estimates."""
        outputs = list(zip(self._fits, self._offsets.tolist(), self._scales.tolist(), strict=True))
        self.coef_ = self._each(
            CPTensor((scale * fit.weights, [factor[:dim] for factor, dim in zip(fit.factors, fit.dims, strict=True)]))
            for fit, _, scale in outputs
        )
        self.intercept_ = self._each((offset + scale * fit.intercept for fit, offset, scale in outputs), np.array)
        self.alpha_ = self._each((fit.alpha for fit in self._fits), np.array)

    def _estimate(self, X: Any) -> Array:
        def values(x: Array) -> Array:
            return self._in_units(namespace(x).stack([fit.values(x) for fit in self._fits], axis=1))

        return self._shaped(self._averaged(values, X))
