"""Checking a user's table, target and weights, and fitting a feature map to each column."""

import copy
from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from tnbayes.backend import Array, as_float, move, namespace, row_blocks, to_numpy
from tnbayes.backend.switch import for_sorting
from tnbayes.features import FeatureMap


class Rows(NamedTuple):
    x: Array
    y: np.ndarray
    weights: np.ndarray
    positions: np.ndarray  # in the user's table


def check_table(model: Any, table: Any, *, reset: bool) -> Array:
    """The table as a finite (N, P) array, on its own device. `reset` records its columns; otherwise they must match."""
    xp = namespace(table)
    _check_labels(model, table, reset)
    if xp is np:
        if np.ma.isMaskedArray(table):
            table = np.ma.filled(table.astype(float), np.nan)
        for name, dtype in getattr(getattr(table, "dtypes", None), "items", tuple)():
            if getattr(dtype, "kind", "") in ("M", "m"):
                raise TypeError(f"Column {name!r} of X holds dates or durations. Convert it to numbers.")
            if getattr(dtype, "kind", "") == "O":
                try:
                    check_array(table[[name]], dtype=np.float64, ensure_all_finite=False)
                except ValueError as error:
                    raise ValueError(f"Column {name!r} of X holds text. Encode it as numbers ({error}).") from None
        x = validate_data(model, table, reset=reset, dtype=[np.float64, np.float32], ensure_all_finite=False)
    else:
        x = as_float("X", table)
        if x.ndim != 2 or x.size == 0 or x.dtype.kind == "c":
            raise ValueError(f"X must be a real 2D array with at least one row and column, got shape {x.shape}.")
        validate_data(model, x, reset=reset, skip_check_array=True)
    for rows in row_blocks(len(x), x.shape[1], xp):
        if not xp.isfinite(x[rows]).all():
            row, column = np.argwhere(~np.isfinite(to_numpy(x[rows])))[0].tolist()
            name = (model._labels or range(x.shape[1]))[column]
            raise ValueError(
                f"Column {name!r} of X holds a missing (NaN) or infinite value, first in row {rows.start + row}. "
                "Replace it or drop the row."
            )
    return x


def _check_labels(model: Any, table: Any, reset: bool) -> None:
    """scikit-learn only compares labels that are text."""
    labels = list(getattr(table, "columns", ()))
    if reset:
        model._labels = labels
    elif labels and model._labels and labels != model._labels and not hasattr(model, "feature_names_in_"):
        raise ValueError(f"The columns of X must be those of the fit, {model._labels}, in that order; got {labels}.")


def check_rows(model: Any, table: Any, y: Any, sample_weight: Any) -> Rows:
    """The training table, and on the host its target and weights. Rows of weight 0 go; the rest average 1."""
    if y is None:
        raise ValueError(f"{type(model).__name__} requires y to be passed, but the target y is None.")
    x = check_table(model, table, reset=True)
    y, weights = _numbers("y", y, len(x)), check_weights(sample_weight, len(x))
    if len(kept := np.flatnonzero(weights)) < len(x):
        x, y, weights = x[move(kept, namespace(x))], y[kept], weights[kept]
    return Rows(x, y, weights / weights.mean(), kept)


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = column_or_1d(_numbers("sample_weight", sample_weight, n_rows))
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("sample_weight must hold no negative weight, and at least one weight that is not zero.")
    return weights


def _numbers(name: str, values: Any, n_rows: int) -> np.ndarray:
    """(n_rows,) or (n_rows, k), on the host."""
    if namespace(values) is not np:
        values = to_numpy(values)
    elif np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if getattr(getattr(values, "dtype", None), "kind", "") in ("M", "m"):
        raise TypeError(f"{name} holds dates or durations. Convert it to numbers.")
    values = check_array(values, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name)
    if len(values) != n_rows:
        raise ValueError(f"{name} must hold one number for each of the {n_rows} rows of X, got shape {values.shape}.")
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"{name} holds a missing (NaN) or infinite value, first in row {row}. Drop such rows.")
    return values


def column_index(model: Any, column: Any, argument: str) -> int:
    """The position of a column, given by name or by position."""
    names = model._labels
    if column in names:
        return names.index(column)
    if (
        isinstance(column, Integral)
        and not any(isinstance(name, Integral) for name in names)
        and 0 <= int(column) < model.n_features_in_
    ):
        return int(column)
    known = f"The columns are {names}." if names else f"Positions run from 0 to {model.n_features_in_ - 1}."
    raise ValueError(f"{argument} names column {column!r}, which X lacks. {known}")


def fit_maps(model: Any, x: Array, default: FeatureMap) -> list[FeatureMap]:
    """A fitted copy of `model.features` for each column. "auto", and a column left out of a mapping, get `default`."""
    if isinstance(model.features, Mapping):
        by_column = {column_index(model, column, "features"): spec for column, spec in model.features.items()}
        specs = [by_column.get(p, default) for p in range(x.shape[1])]
    else:
        specs = [model.features] * x.shape[1]
    specs = [default if isinstance(spec, str) and spec == "auto" else spec for spec in specs]
    for spec in specs:
        if not isinstance(spec, FeatureMap):
            raise TypeError(
                f"features must be 'auto', a feature map such as Polynomial(10), or a dict of them; got {spec!r}."
            )
    x = for_sorting(x)
    return [copy.deepcopy(spec).fit(x[:, p].astype(np.float64)) for p, spec in enumerate(specs)]
