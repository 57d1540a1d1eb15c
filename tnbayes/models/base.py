"""What the estimators share: turning the user's data into a `Problem`, and predicting in blocks of rows."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Array, Seed, Stream, move, namespace, row_blocks, select
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.threads import Workers
from tnbayes.checkpoint import Checkpoint, State
from tnbayes.features import Categorical, FeatureMap, QuantizedFourier
from tnbayes.inference.base import Problem
from tnbayes.inference.outputs import fit_each
from tnbayes.models.columns import Column, learn
from tnbayes.models.explained import Explained
from tnbayes.models.gaps import average, over_gaps
from tnbayes.models.maps import Choice, choose
from tnbayes.models.rows import Rows, Source, refuse_unknown
from tnbayes.models.table import Encoded, as_table, encode, find_columns
from tnbayes.models.tally import Tally

IN_MEMORY_ONLY = (
    "Dask input needs BTNRegressor or BTNClassifier with Gibbs sampling, or KernelCPRegressor with ALS and without "
    "QuantizedFourier. If the table fits in memory, call its compute() first."
)
_MOST_CATEGORIES, _MOST_DENSE_CATEGORIES = 255, 63  # of a column. A dense map costs the cube of their number


class Job(NamedTuple):
    """What an estimator's `fit` asks for."""

    solve: Callable[[Problem], Any]
    default_features: Callable[[int], Any]
    rank: int | None
    takes_dask: bool = False


class Model(Explained, BaseEstimator):
    """Output k is `_offsets[k] + _scales[k] * f`, with the f of `_fits[k]`."""

    _labels: list
    _offsets: np.ndarray
    _scales: np.ndarray
    _has_outputs: bool  # whether results have a last axis of outputs
    _has_ridge = False  # whether weights are drawn towards 0, so that categories need a constant among their functions
    features: Any
    dtype: Any
    random_state: Seed
    verbose: bool | None
    n_jobs: int | None
    warm_start: bool

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fits")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _run(self, job: Job, X: Any, y: Any, sample_weight: Any, checkpoint: FilePath | None) -> Rows:
        """Fit, and return the rows that took part."""
        dtype, is_warm = checks.precision(self.dtype), self._is_warm()
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if is_dask(X) and not job.takes_dask:
            raise TypeError(IN_MEMORY_ONLY)
        if not is_warm:
            self._forget()
        rows, maps = self._rows(Source(X, y, sample_weight), job, is_warm)
        targets, starts = self._targets(rows, y, is_warm), [fit.state for fit in self._fits] if is_warm else None
        with Checkpoint(checkpoint, lambda: self._digest(rows, starts)) as saved, Workers(self.n_jobs) as workers:
            seed = saved.part("seed")
            stream = Stream(tuple(seed.state["key"])) if seed.state else Stream.from_seed(self.random_state)
            seed.offer(lambda: {"key": stream.key}, is_last=True)
            problem = Problem(*rows[:3], maps, job.rank, "auto", dtype, stream, workers, self.verbose, checkpoint=saved)
            self._fits, self.history_ = fit_each(job.solve, problem, targets, starts)
        self._stream, self._structure, self.n_iter_ = stream, self._present_structure(), self.history_.n_iter
        self.__dict__.pop("feature_importances_", None)
        return rows

    @abstractmethod
    def _read_target(self, source: Source, is_warm: bool) -> None:
        """Put numbers in the place of the source's y."""

    @abstractmethod
    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, float | str]]]:
        """For each output, what gives the solver's y and noise. Sets the outputs' units, unless `is_warm`."""

    def _forget(self) -> None:
        """Drop all that an earlier fit has left."""
        for name in [name for name in vars(self) if name == "_fits" or name.endswith("_")]:
            delattr(self, name)

    def _is_warm(self) -> bool:
        if not (checks.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()):
            return False
        if changed := [name for name, value in self._present_structure().items() if value != self._structure[name]]:
            raise ValueError(
                f"{changed[0]} has changed since the last fit, so that cannot go on. Set warm_start=False."
            )
        return True

    def _present_structure(self) -> dict[str, str]:
        """The settings that a warm start cannot change."""
        return {name: str(getattr(self, name)) for name in ("rank", "features", "solver") if hasattr(self, name)}

    def _digest(self, rows: Rows, starts: list[State] | None) -> str:
        """Of all that decides a fit's result. A checkpoint brings the seed, unless that is given as a number."""
        settings = self.get_params() | {"verbose": None, "n_jobs": None, "warm_start": None}
        settings["random_state"] = int(self.random_state) if isinstance(self.random_state, Integral) else None
        return joblib.hash([type(self).__name__, repr(settings), rows.digest(), starts])

    def _rows(self, source: Source, job: Job, is_warm: bool) -> tuple[Rows, list[FeatureMap]]:
        """The encoded rows, and the solver's maps. A warm start keeps the columns and maps that it finds."""
        self._read_target(source, is_warm)
        if is_warm:
            self._check_columns(source.labels, source.n_columns)
            refuse_unknown(self._columns, (rows := source.rows(self._columns, self._labels)).x)
            return rows, self._fits[0].maps
        self._labels, self.n_features_in_ = source.labels, source.n_columns
        if source.labels and all(isinstance(label, str) for label in source.labels):
            self.feature_names_in_ = np.array(source.labels, object)
        maps = self._learn_columns(source.tallies(), job.default_features(source.n_columns))
        return source.rows(self._columns, self._labels), maps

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
        if isinstance(X, Encoded):
            return X.x
        table = as_table(X, self._labels)
        self._check_columns(table.labels, table.data.shape[1])
        return encode(self._columns, table)

    def _check_columns(self, labels: list, n_columns: int) -> None:
        if labels and self._labels:
            find_columns(labels, self._labels)
        elif n_columns != self.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but {type(self).__name__} is expecting {self.n_features_in_} features "
                "as input."
            )
        elif any(isinstance(label, str) for label in labels or self._labels):
            has, had = ("has", "without") if labels else ("does not have valid", "with")
            warnings.warn(
                f"X {has} feature names, but {type(self).__name__} was fitted {had} feature names", stacklevel=4
            )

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
