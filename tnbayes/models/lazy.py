"""Predicting at the rows of a Dask collection. Results are lazy Dask arrays."""

import copy
from collections.abc import Callable
from functools import partial, wraps
from inspect import signature
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tnbayes import checks
from tnbayes.backend import Stream
from tnbayes.backend.arrays import is_dask
from tnbayes.distributions import Predictive
from tnbayes.models.table import Encoded
lazy from tnbayes.distributed.partitions import are_of_one_frame, by_partition, fetched, in_one_order

_METHODS = "mean", "std", "var", "median", "interval", "ppf", "pdf", "logpdf", "cdf", "sf"


def takes_dask[Method: Callable](axis: int = 0) -> Callable[[Method], Method]:
    """Lets a method take a Dask X. It must give an array, or a tuple of them, whose rows lie along `axis`."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def dispatch(model: Any, X: Any, *arguments: Any, **options: Any) -> Any:
            if not is_dask(X):
                return method(model, X, *arguments, **options)
            model = _detached(model)
            call = partial(_call, model, method.__name__, arguments, copy.deepcopy(options))
            Stream.from_seed(options.get("random_state"))  # a generator moves on, as if drawn from now
            return _lazily(call, model, X, (), axis)

        return cast(Method, dispatch)

    return decorate


def scored(model: Any, X: Any, y: Any, sample_weight: Any) -> dict[str, Any]:
    """The arguments of one of scikit-learn's metrics."""
    given = [y] if sample_weight is None else [y, sample_weight]
    columns = _fetched(model, X, given) if is_dask(X) else [model.predict(X), *given]
    return dict(zip(("y_pred", "y_true", "sample_weight"), columns, strict=False))


def _fetched(model: Any, table: Any, given: list) -> list:
    if are_of_one_frame(table, *given):
        return fetched(lambda rows, *own: (model.predict(rows), *own), table, given)
    in_one_order(table, *filter(is_dask, given))
    return [values.compute() if is_dask(values) else values for values in (model.predict(table), *given)]


class LazyPredictive:
    """The methods of `Predictive`, bar `rvs`. An argument is one number, or a Dask collection partitioned like X."""

    def __init__(self, model: Any, table: Any) -> None:
        self._model, self._table = _detached(model), table

    def __getattr__(self, name: str) -> Callable:
        if name not in _METHODS:
            raise AttributeError(f"The distributions at the rows of a Dask collection have only {', '.join(_METHODS)}.")
        return partial(self._call, name)

    def _call(self, name: str, *arguments: Any, **named: Any) -> Any:
        arguments = signature(getattr(Predictive, name)).bind(self, *arguments, **named).args[1:]
        if any(not is_dask(argument) and np.ndim(argument) for argument in arguments):
            raise TypeError(f"{name} takes one number, or a Dask collection that is partitioned like X.")
        return _lazily(partial(_of_distribution, self._model, name), self._model, self._table, arguments, 0)


def _detached(model: Any) -> Any:
    """The model may be fitted again before the result is computed, and its callbacks may not pickle."""
    model = copy.copy(model)
    model.__dict__ = {name: value for name, value in vars(model).items() if "_callback" not in name}
    return model


def _lazily(function: Callable, model: Any, table: Any, arguments: tuple, axis: int) -> Any:
    """A trial on one row checks the arguments at once, and shows the results' shapes and types."""
    check_is_fitted(model)
    if getattr(table, "ndim", None) != 2:
        raise ValueError("X must be a Dask frame, or a Dask array of 2 dimensions.")
    model._check_columns(list(getattr(table, "columns", ())), table.shape[1])
    row = Encoded(np.array([[column.values[0] for column in model._columns]]))
    example = function(row, *(0.5 if is_dask(argument) else argument for argument in arguments))
    return by_partition(partial(_quietly, function), table, arguments, example, axis)


def _quietly(function: Callable, *arguments: Any) -> Any:
    """The user has been warned at the call. A task would warn again, for each partition and from Dask's code."""
    with checks.deferred_warnings.set([]):
        return function(*arguments)


def _call(model: Any, name: str, arguments: tuple, options: dict, table: Any) -> Any:
    return getattr(model, name)(table, *arguments, **copy.deepcopy(options))  # a generator starts afresh for each part


def _of_distribution(model: Any, name: str, table: Any, *arguments: Any) -> Any:
    return getattr(model.predict_distribution(table), name)(*arguments)
