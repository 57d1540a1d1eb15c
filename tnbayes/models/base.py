"""What the estimators share: turning the user's data into a `Problem`, and solving it."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.exceptions import ConvergenceWarning

from tnbayes import checks
from tnbayes.archive import FilePath
from tnbayes.backend import Seed, Stream
from tnbayes.backend.arrays import is_dask
from tnbayes.backend.threads import Workers
from tnbayes.checkpoint import Checkpoint, fixed_seed
from tnbayes.features import Categorical, FeatureMap, QuantizedFourier
from tnbayes.fitting import STOPPED, History
from tnbayes.inference.base import NoiseChoice, Problem
from tnbayes.inference.outputs import fit_each
from tnbayes.models.callbacks import Callbacks
from tnbayes.models.columns import learn
from tnbayes.models.explained import Explained
from tnbayes.models.maps import Choice, choose
from tnbayes.models.rows import Rows, Source, redistributed, refuse_unknown
from tnbayes.models.tally import Tally

_IN_MEMORY_ONLY = (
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


class Model(CallbackSupportMixin, Explained):
    _has_ridge = False  # whether weights are drawn towards 0, so that categories need a constant among their functions
    features: Any
    dtype: Any
    random_state: Seed
    verbose: bool | None
    warm_start: bool
    history_: History
    n_iter_: int
    _structure: dict[str, str]  # the last fit's `_fixed_settings`

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @with_callbacks
    def _run(self, job: Job, X: Any, y: Any, sample_weight: Any, checkpoint: FilePath | None, params: dict) -> None:
        dtype, is_warm = checks.precision(self.dtype), self._is_warm()
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if is_dask(X) and not job.takes_dask:
            raise TypeError(_IN_MEMORY_ONLY)
        callbacks = Callbacks(self, X, y, sample_weight, params)
        self.__dict__.pop("feature_importances_", None)
        if not is_warm:
            self._forget()
        rows, maps = self._rows(Source(X, y, sample_weight), job, is_warm)
        targets, starts = self._targets(rows, y, is_warm), [fit.state for fit in self._fits] if is_warm else None

        def finish(model: Model, fits: list, history: History) -> Model:
            model._fits, model.history_, model.n_iter_ = fits, history, history.n_iter
            model._stream, model._structure = stream, self._fixed_settings()
            if is_warm:
                model._columns = redistributed(self._columns, rows)
            model._present(rows)
            return model

        with (
            callbacks.tasks(len(targets), lambda fit: finish(copy.copy(self), [fit], fit.history)) as tasks,
            Checkpoint(checkpoint, lambda: self._digest(rows, is_warm)) as saved,
            Workers(self.n_jobs) as workers,
        ):
            stream = saved.stream(Stream.from_seed(self.random_state))
            problem = Problem(*rows[:3], maps, job.rank, "auto", dtype, stream, workers, self.verbose, checkpoint=saved)
            finish(self, *fit_each(job.solve, problem, targets, starts, tasks))

    @abstractmethod
    def _present(self, rows: Rows) -> None:
        """Set the fitted attributes, from `_fits`."""

    @abstractmethod
    def _read_target(self, source: Source, is_warm: bool) -> None:
        """Put numbers in the place of the source's y."""

    @abstractmethod
    def _targets(self, rows: Rows, y: Any, is_warm: bool) -> list[Callable[[], tuple[Any, NoiseChoice]]]:
        """For each output, what gives the solver's y and noise. Sets the outputs' units, unless `is_warm`."""

    def _forget(self) -> None:
        """Drop all that an earlier fit has left."""
        for name in [name for name in vars(self) if name == "_fits" or name.endswith("_")]:
            delattr(self, name)

    def _is_warm(self) -> bool:
        if not (checks.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()):
            return False
        if changed := [name for name, value in self._fixed_settings().items() if value != self._structure[name]]:
            raise ValueError(
                f"{changed[0]} has changed since the last fit, so that cannot go on. Set warm_start=False."
            )
        return True

    def _fixed_settings(self) -> dict[str, str]:
        """The settings that a warm start cannot change."""
        return {name: str(getattr(self, name)) for name in ("rank", "features", "solver") if hasattr(self, name)}

    def _digest(self, rows: Rows, is_warm: bool) -> str:
        """Of all that decides a fit's result."""
        settings = self.get_params() | {"verbose": None, "n_jobs": None, "warm_start": None}
        settings["random_state"] = fixed_seed(self.random_state)
        start = [trace.tolist() for trace in self.history_.traces.values()] if is_warm else None
        return joblib.hash(repr([type(self).__name__, settings, rows.digest(), start]))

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
        self._columns = []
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

    def _warn_if_unconverged(self) -> None:
        if not self.history_.converged and self.history_.stop_reason != STOPPED:
            checks.warn(self.history_.stop_reason, ConvergenceWarning)
