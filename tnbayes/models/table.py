"""A user's table, target and weights, checked and turned into numbers. Each function also serves for a part of one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import check_array

from tnbayes.backend import Array, namespace, row_blocks, to_numpy
from tnbayes.backend.arrays import is_dask
from tnbayes.models.cells import read
from tnbayes.models.columns import Column
from tnbayes.models.tally import Tally


class Table(NamedTuple):
    data: Any  # a 2D array, or a frame of narwhals
    labels: list  # empty for an array

    def column(self, p: int) -> Any:
        return self.data.get_column(self.labels[p]) if isinstance(self.data, nw.DataFrame) else self.data[:, p]

    def names(self) -> Sequence:
        return self.labels or range(self.data.shape[1])


class Encoded(NamedTuple):
    """Rows of codes, in the place of a user's table."""

    x: Array


def as_table(table: Any, wanted: Sequence = ()) -> Table:
    """Of a frame, the `wanted` columns in their order, if any are given. Numbers are not copied."""
    if isinstance(table, Table):
        return table if list(wanted) in ([], table.labels) or not table.labels else _reordered(table, list(wanted))
    if is_dask(table):
        raise TypeError("X is a Dask collection, which this method does not take. Call compute() on the rows you want.")
    if type(table) is np.ndarray and table.ndim == 2 and table.size and table.dtype.kind == "f":
        return Table(table, [])
    if namespace(table) is not np:
        if table.ndim != 2 or table.size == 0 or table.dtype.kind == "c":
            raise ValueError(f"X must be a real 2D array with at least one row and column, got shape {table.shape}.")
        return Table(table, [])
    if isinstance(frame := nw.from_native(table, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame. Call its collect() first.")
    if isinstance(frame, nw.DataFrame):
        return _of_frame(frame, list(wanted))
    if np.ma.isMaskedArray(table):
        table = np.where(table.mask, np.nan if table.dtype.kind in "iuf" else None, table.data)  # type: ignore[arg-type]
    array = check_array(table, dtype=None, ensure_all_finite=False)
    if isinstance(table, Sequence) and (array.dtype.kind in "SU" or _may_be_rounded(array)):
        array = np.array(table, object)  # a common type would let one cell change another, such as NaN to "nan"
    return Table(array, [])


def _of_frame(frame: nw.DataFrame, wanted: list) -> Table:
    if 0 in frame.shape:
        raise ValueError(f"X must have at least one row and column, got shape {frame.shape}.")
    if wanted and wanted != frame.columns:
        frame = frame[:, find_columns(frame.columns, wanted)]
    dtypes = getattr(native := frame.to_native(), "dtypes", [None])
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes):
        return Table(frame, frame.columns)
    array = native.to_numpy()
    is_rounded = any(dtype.kind != "f" and _may_be_rounded(array[:, p]) for p, dtype in enumerate(dtypes))
    return Table(frame if is_rounded else array, frame.columns)


def _may_be_rounded(array: np.ndarray) -> bool:
    """Beside floats, long integers lose digits, and those may name categories."""
    return array.dtype.kind == "f" and bool((abs(array) >= 2**53).any())


def _reordered(table: Table, wanted: list) -> Table:
    return Table(table.data[:, find_columns(table.labels, wanted)], wanted)


def find_columns(labels: list, wanted: list) -> list[int]:
    places = {label: p for p, label in enumerate(labels)}
    if lacking := [label for label in wanted if label not in places]:
        others = [label for label in labels if label not in wanted]
        hint = f" Its columns {others} are new: rename one if it is meant." if others else ""
        raise ValueError(f"X lacks the columns {lacking}, which the model was fitted on.{hint}")
    return [places[label] for label in wanted]


def tally(table: Table, p: int, weights: np.ndarray | None = None) -> Tally:
    name = table.names()[p]
    counted = Tally.of(name, cells := read(name, table.column(p)), weights)
    if cells.texts is None and np.isinf(counted.values).any():
        _refuse_infinity(cells.values[:, None], [name])
    return counted


def encode(columns: Sequence[Column], table: Table) -> Array:
    """The codes, (N, P), on the table's device. An array of floats that needs no encoding is itself the result."""
    x = table.data
    is_numeric = not isinstance(x, nw.DataFrame) and x.dtype.kind in "iuf"
    if is_numeric and all(column.kind in ("numbers", "nothing") for column in columns):
        x = x if x.dtype in (np.float32, np.float64) else x.astype(np.float64)
    else:
        x = namespace(x).empty(x.shape)
        for p, column in enumerate(columns):
            x[:, p] = namespace(x).asarray(column.encode(table.column(p)))
    _refuse_infinity(x, [column.name for column in columns])
    return x


def _refuse_infinity(x: Array, names: Sequence) -> None:
    for rows in row_blocks(len(x), x.shape[1], xp := namespace(x)):
        if xp.isinf(x[rows]).any():
            row, p = np.argwhere(np.isinf(to_numpy(x[rows])))[0].tolist()
            raise ValueError(
                f"Column {names[p]!r} of X holds an infinite value, first in row {rows.start + row}. "
                "Replace it, with NaN if it is unknown, or drop the row."
            )


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    weights = check_numbers("sample_weight", sample_weight, n_rows)
    if weights.size != n_rows:
        raise ValueError(f"sample_weight must hold one number for each row, got shape {weights.shape}.")
    if weights.min() < 0:
        raise ValueError("sample_weight must hold no negative weight.")
    return weights.ravel()


def check_numbers(name: str, values: Any, n_rows: int) -> np.ndarray:
    """A target or weights as finite numbers on the host, (n_rows,) or (n_rows, k)."""
    values = nw.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if not isinstance(values, nw.DataFrame | nw.Series) and not np.ma.isMaskedArray(values):
        values = to_numpy(values)
    if len(shape := values.shape) not in (1, 2) or shape[0] != n_rows or 0 in shape:
        raise ValueError(f"{name} must hold one number for each of the {n_rows} rows of X, got shape {shape}.")
    if getattr(getattr(values, "dtype", None), "kind", "") == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    table = Table(values, getattr(values, "columns", []))
    columns = [values] if len(shape) == 1 else map(table.column, range(shape[1]))
    numbers = np.column_stack([Column(getattr(c, "name", None) or name, "numbers").encode(c) for c in columns])
    if not np.isfinite(numbers).all():
        row = np.argwhere(~np.isfinite(numbers))[0, 0]
        raise ValueError(f"{name} holds a missing (NaN) or infinite value, first in row {row}. Drop such rows.")
    return numbers.reshape(shape)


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
